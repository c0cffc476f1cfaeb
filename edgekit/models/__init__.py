"""The models that edgekit trains itself, a package each."""
