"""Compiles a CUDA file step by step, so that each step is cached."""
