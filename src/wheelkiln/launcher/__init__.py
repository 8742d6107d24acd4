"""The launcher that stands in for nvcc, gcc and g++ during a build.

It runs inside build containers under the cell's Python, so this package imports only the standard
library and its own modules, and stays valid Python 3.8.
"""
