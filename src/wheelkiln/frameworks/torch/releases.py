"""Where torch's builds are published, and how one is installed and describes itself."""

import re
from typing import TYPE_CHECKING

from wheelkiln.errors import WheelkilnError
from wheelkiln.model.cell import Cell
from wheelkiln.system.files import read_text
from wheelkiln.system.process import CommandFailed

if TYPE_CHECKING:
    from wheelkiln.toolchain.venv import Environment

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


def install_torch(
    environment: "Environment", cell: Cell, pypi_cuda: str | None, mirror: str
) -> None:
    """Install torch from the first index that has the cell's build. It is never imported.

    `pypi_cuda` is the CUDA of this version's wheel on PyPI, or None if that is not known.
    """
    assert cell.framework
    version, problems = cell.framework.version, []
    for index in torch_indexes(cell, pypi_cuda, mirror):
        env = {"UV_INDEX": index, "UV_INDEX_STRATEGY": "first-index"} if index else None
        try:
            requirement = _requirement(version, cell.cuda, index)
            environment.install([requirement], "installing torch", env=env)
        except CommandFailed as failure:
            problems.append(str(failure))
            continue

        installed = environment.version_of("torch")
        cuda = read_version_file(read_text(environment.site / "torch/version.py")).get("cuda")
        if cell.cuda in (None, cuda):
            if index and any(environment.site.glob("setuptools-*.dist-info")):
                # PyTorch's index has only old releases of setuptools.
                requirements = [f"torch==={installed}", "setuptools"]
                options = ["--upgrade-package=setuptools"]
                environment.install(requirements, "renewing setuptools", options=options)
            return
        built_for = f"CUDA {cuda}" if cuda else "the CPU"
        problems.append(f"{index or 'the package index'} gave torch {installed}, for {built_for}")

    build = f" for CUDA {cell.cuda}" if cell.cuda else ""
    raise WheelkilnError(
        f"torch {version}{build} could not be installed. "
        "Check the versions, or set torch-index to an index that has that build.\n"
        + "\n".join(problems)
    )


def torch_indexes(cell: Cell, pypi_cuda: str | None, mirror: str) -> list[str | None]:
    """Return the indexes to try, in order. None stands for the machine's default index."""
    if cell.is_cpu:
        # Any other build serves too, only it is larger.
        return [pytorch_index("cpu", mirror).replace("cucpu", "cpu"), None]
    if not cell.cuda:
        return [None]

    cuda_index = pytorch_index(cell.cuda, mirror)
    if cell.framework and ".dev" in cell.framework.version:
        return list(dict.fromkeys([nightly_index(cuda_index), cuda_index, None]))
    if pypi_cuda is None or (pypi_cuda == cell.cuda and mirror):
        return [cuda_index, None]
    return [None] if pypi_cuda == cell.cuda else [cuda_index]


def _requirement(version: str, cuda: str | None, index: str | None) -> str:
    if version.count(".") == 1:
        return f"torch=={version}.*"
    if not cuda:
        return f"torch=={version}"
    # `==` would prefer any local build, such as a `+cpu` wheel in a find-links folder.
    return f"torch=={version}+cu{cuda.replace('.', '')}" if index else f"torch==={version}"
