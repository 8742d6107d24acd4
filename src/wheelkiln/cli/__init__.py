"""What the front ends share: options, error handling, `doctor` and `init`."""
