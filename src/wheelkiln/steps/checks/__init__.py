"""Reads the binaries of a built wheel, and checks the wheel in a cell."""
