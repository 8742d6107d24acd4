"""Reads the constants of one Python file without running it. What is not certain is unknown."""
