"""Models, bundles and pictures for tests, made without the exporter."""
