"""What the GitHub action in `cli/init/machinery` runs."""
