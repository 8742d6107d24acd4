"""The job graph, and running it."""
