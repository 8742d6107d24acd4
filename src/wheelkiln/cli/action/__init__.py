"""What the GitHub action in `.github/actions/wheelkiln` runs."""
