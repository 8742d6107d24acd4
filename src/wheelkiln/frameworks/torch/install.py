"""Installs the build of torch that belongs to a cell's CUDA, without importing it."""

import os
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.system.files import read_text
from wheelkiln.system.process import CommandFailed
from wheelkiln.toolchain.venv import Environment

from .releases import nightly_index, pytorch_index, read_version_file


class TorchRequest(NamedTuple):
    """The build of torch that a cell needs."""

    version: str
    cuda: str | None
    pypi_cuda: str | None
    """The CUDA of this version's wheel on PyPI; None if that is not known."""
    mirror: str
    """The user's mirror of PyTorch's index, or an empty string."""
    is_cpu: bool = False
    """Whether the cell asks for the CPU build. Any other build serves too, only it is larger."""

    def indexes(self) -> list[str | None]:
        """Return the indexes to try, in order. None stands for the machine's default index."""
        mirror = os.environ.get("WHEELKILN_TORCH_INDEX") or self.mirror
        if self.is_cpu:
            return [pytorch_index("cpu", mirror).replace("cucpu", "cpu"), None]
        if not self.cuda:
            return [None]
        cuda_index = pytorch_index(self.cuda, mirror)
        if ".dev" in self.version:
            return list(dict.fromkeys([nightly_index(cuda_index), cuda_index, None]))
        if self.pypi_cuda is None:
            return [cuda_index, None]
        if self.pypi_cuda == self.cuda:
            return [cuda_index, None] if mirror else [None]
        return [cuda_index]


def install_torch(environment: Environment, request: TorchRequest) -> str:
    """Install torch from the first index that has the right build. Return its exact version."""
    problems = []
    for index in request.indexes():
        env = {"UV_INDEX": index, "UV_INDEX_STRATEGY": "first-index"} if index else None
        try:
            environment.install([_requirement(request, index)], "installing torch", env=env)
        except CommandFailed as failure:
            problems.append(str(failure))
            continue
        version = environment.version_of("torch")
        cuda = read_version_file(read_text(environment.site / "torch/version.py")).get("cuda")
        if request.cuda in (None, cuda):
            environment.pins = [f"torch==={version}"]
            if index:
                _renew_setuptools(environment)
            return version
        built_for = f"CUDA {cuda}" if cuda else "the CPU"
        problems.append(f"{index or 'the package index'} gave torch {version}, for {built_for}")
    build = f" for CUDA {request.cuda}" if request.cuda else ""
    raise WheelkilnError(
        f"torch {request.version}{build} could not be installed. "
        "Check the versions, or set torch-index to an index that has that build.\n"
        + "\n".join(problems)
    )


def _renew_setuptools(environment: Environment) -> None:
    """Replace the setuptools that came with torch, since PyTorch's index has only old ones."""
    if any(environment.site.glob("setuptools-*.dist-info")):
        options = ["--upgrade-package=setuptools"]
        environment.install(["setuptools"], "renewing setuptools", options=options)


def _requirement(request: TorchRequest, index: str | None) -> str:
    if request.version.count(".") == 1:
        return f"torch=={request.version}.*"
    if not request.cuda:
        return f"torch=={request.version}"
    # `==` would prefer any local build, such as a `+cpu` wheel in a find-links folder.
    return (
        f"torch=={request.version}+cu{request.cuda.replace('.', '')}"
        if index
        else f"torch==={request.version}"
    )
