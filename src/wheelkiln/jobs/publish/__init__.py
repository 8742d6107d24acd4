"""Decides whether a release is due, checks it, and uploads it to its targets."""
