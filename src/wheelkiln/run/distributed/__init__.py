"""Runs one plan on one machine or many: groups the jobs, sends them out, gathers the results."""
