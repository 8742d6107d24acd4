"""torch's part of the import check."""

from importlib import import_module


def cxx11_abi() -> bool:
    """Return whether torch was built with the C++11 ABI."""
    return bool(import_module("torch").compiled_with_cxx11_abi())
