"""Processes, logs, files, hashes and the cache folder."""
