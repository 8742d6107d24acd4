"""Where torch's builds are published, and how an installed one describes itself."""

import re

_PYTORCH_INDEX = "https://download.pytorch.org/whl/cu{cuda}"


def pytorch_index(cuda: str, mirror: str = "") -> str:
    """Return the URL of PyTorch's index, or of a mirror of it, for one CUDA version."""
    return (mirror or _PYTORCH_INDEX).replace("{cuda}", cuda.replace(".", ""))


def nightly_index(index: str) -> str:
    """Return the index of nightlies that lies beside one of releases: `whl/nightly/cu130`."""
    parent, _, name = index.rstrip("/").rpartition("/")
    return index if parent.endswith("/nightly") else f"{parent}/nightly/{name}"


def read_version_file(text: str) -> dict[str, str]:
    """Return the strings that `torch/version.py` assigns. `cuda` is cut to major.minor."""
    values = dict(re.findall(r"""^(\w+)[^=\n]*= *['"]([^'"]+)""", text, re.MULTILINE))
    if "cuda" in values:
        values["cuda"] = ".".join(values["cuda"].split(".")[:2])
    return values
