"""Scripts that run under a cell's Python: standard library only, valid Python 3.8."""
