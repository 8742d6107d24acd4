"""Plans a session's jobs, and runs them here or on other machines."""
