"""GPU platforms, one folder each."""
