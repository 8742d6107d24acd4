"""The `test` kind of job: the project's tests, run against each installed wheel."""
