"""Wheel files, the wheelhouse, release bundles and the static index."""
