"""`wheelkiln init`, which sets a repository up."""
