"""Wheel files and their binaries, and the wheelhouse with its manifest."""
