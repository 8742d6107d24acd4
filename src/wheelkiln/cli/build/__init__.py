"""`wheelkiln build`: one wheel for the environment that the user is in, with no project."""
