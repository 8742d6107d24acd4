"""Scripts that a cell's or an image's Python runs, so they use only Python 3.8's library."""
