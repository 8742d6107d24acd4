"""Run by the Python of a cell or an image, so they are standard-library Python 3.8."""
