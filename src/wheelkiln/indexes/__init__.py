"""Package indexes: this machine's settings for them, and reading their pages."""
