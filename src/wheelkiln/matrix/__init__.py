"""Expands a matrix into cells, and says which of them can exist."""
