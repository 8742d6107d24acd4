"""The places that a release can be uploaded to."""
