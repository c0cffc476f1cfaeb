"""Commands that measure edgekit. Run them from the repository's root, as `python -m benchmarks.NAME`."""
