"""Builds and checks CUDA extension wheels. `sessions` and `tasks` are the only public modules."""

__version__ = "0.2.0"
