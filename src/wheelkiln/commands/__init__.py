"""Runs users' commands: the shell, their variables and secrets, and the counts of their tests."""
