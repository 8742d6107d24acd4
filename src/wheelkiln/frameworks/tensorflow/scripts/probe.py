"""TensorFlow's part of the import check."""

from importlib import import_module


def cxx11_abi() -> bool:
    """Return whether TensorFlow was built with the C++11 ABI."""
    return bool(import_module("tensorflow").sysconfig.CXX11_ABI_FLAG)


def load_library(path: str) -> None:
    """Register the library's ops, which finds those that clash or are malformed."""
    import_module("tensorflow").load_op_library(path)
