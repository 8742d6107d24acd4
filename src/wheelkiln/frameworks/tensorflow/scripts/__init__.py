"""Scripts that run under a cell's Python, so they must be valid Python 3.8."""
