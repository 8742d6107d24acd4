"""The steps that make a wheel. Each is a function from values to a value."""
