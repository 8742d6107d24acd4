"""The run's own connection to the shared compile cache. Builds never get its credentials."""
