"""CUDA: its versions, architectures, toolkits, images and GPUs."""
