"""Runs a plan's jobs in parallel, within the machine's GPUs and memory."""
