"""Reads the repository and the CI event: what changed, and which version the project has."""
