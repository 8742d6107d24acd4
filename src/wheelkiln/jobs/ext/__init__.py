"""The `ext` kind of job: an editable install, with its extension compiled."""
