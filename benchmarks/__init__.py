"""`nox -s bench`: wheelkiln and its baselines, side by side. docs/performance.md has the method."""
