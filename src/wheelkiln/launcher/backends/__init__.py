"""Remote stores for the compile cache."""
