"""The compiler launcher: a caching wrapper that builds run in place of nvcc, gcc and g++.

`main.py` is the entry point, and `api.py` lists what the rest of wheelkiln may import.

The launcher runs inside build containers, under the Python of the cell (one combination of the
build matrix). So this package imports only the standard library and its own modules, and stays
valid Python 3.8.
"""
