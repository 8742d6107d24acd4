"""Reads what the user asks for: `[tool.wheelkiln]`, the command line, and our recipes."""
