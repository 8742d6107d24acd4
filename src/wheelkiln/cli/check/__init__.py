"""`wheelkiln check`: runs the checks on wheels from anywhere, with no project."""
