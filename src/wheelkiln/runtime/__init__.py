"""Runs commands on the host or in a container, and talks to container engines and registries."""
