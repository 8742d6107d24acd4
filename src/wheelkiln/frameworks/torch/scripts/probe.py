"""torch's part of the import check."""

from importlib import import_module


def cxx11_abi() -> bool:
    return bool(import_module("torch").compiled_with_cxx11_abi())
