"""The `wheel` kind of job: how it is planned and how it runs."""
