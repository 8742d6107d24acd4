"""Formats plans and results for people and programs. It takes plain data only."""
