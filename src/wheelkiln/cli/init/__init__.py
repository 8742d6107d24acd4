"""`wheelkiln init`: setting a repository up."""
