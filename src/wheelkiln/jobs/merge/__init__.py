"""The `merge` kind of job: one wheel that holds every framework and CUDA version."""
