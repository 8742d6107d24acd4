"""What was asked for: `[tool.wheelkiln]`, the flags, and data on packages and versions."""
