"""The Python environments that hold a framework: a cell's, and the user's own."""
