"""Turns a session, the configuration and a change into a plan."""
