"""Examples: the folders that hold a `test_ci.sh`."""
