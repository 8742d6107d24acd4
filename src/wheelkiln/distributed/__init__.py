"""One plan on many machines: grouping its jobs, sending them out, and taking results back."""
