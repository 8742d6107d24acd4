"""Turns a folder, an sdist, a release or a git ref into the files that a build reads."""
