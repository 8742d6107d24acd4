"""The project's tests, against each installed wheel."""
