"""Finds the values that Python code computes, without running the code.

A value that depends on anything but the project's files is `UNKNOWN`, and never a guess.
"""
