"""Releases: whether one is due, checking it, sending it; and static indexes."""
