"""What several kinds of job need in order to run: files, compilers, environments, the manifest."""
