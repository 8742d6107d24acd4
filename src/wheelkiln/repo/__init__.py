"""What git and the CI event say has changed."""
