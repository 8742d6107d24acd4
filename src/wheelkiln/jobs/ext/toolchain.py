"""The compilers and architectures that fit an environment which we may not have made."""

import os
from typing import NamedTuple

from wheelkiln.accelerators.cuda.devices import capabilities, find_gpus
from wheelkiln.accelerators.cuda.toolkit import describe_toolkit
from wheelkiln.buildenv.compilers import Compilers
from wheelkiln.buildenv.installation import Installation
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.buildenv.variables import own_variables
from wheelkiln.config.project import TABLE
from wheelkiln.config.request import Request
from wheelkiln.launcher.api import Arch
from wheelkiln.matrix import cells
from wheelkiln.matrix.cells import Cell
from wheelkiln.runtime.base import Runtime

from .plan import WHERE, Extension


class Toolchain(NamedTuple):
    compilers: Compilers
    archs: list[Arch]
    why_these_archs: str


def find_toolchain(
    run_context: RunContext, extension: Extension, runtime: Runtime, installation: Installation
) -> Toolchain:
    installed = [] if extension.place.cell else _installed_toolkits(extension, runtime)
    torch, named = installation.torch, extension.place.cell
    if torch:
        # A torch for the CPU builds no CUDA extension.
        cuda = torch.cuda
    elif named:
        cuda = named.cuda
    else:
        toolkits = filter(None, (describe_toolkit(runtime, root) for root in installed))
        cuda = next((toolkit.release for toolkit in toolkits), None) or _cuda_of_matrix(run_context)
    cell = Cell(installation.version, torch.version if torch else None, cuda, runtime.platform)
    archs, why = _archs(run_context, extension, cell)
    return Toolchain(Compilers(run_context, runtime, cell, extension.table, installed), archs, why)


def _installed_toolkits(extension: Extension, runtime: Runtime) -> list[str]:
    env, nvcc = runtime.env | own_variables(extension.table), runtime.which("nvcc")
    roots = [env.get("CUDA_HOME"), nvcc and os.path.dirname(os.path.dirname(nvcc))]
    # A distribution's nvcc is spread over /usr, which is no CUDA_HOME.
    return [root for root in (*roots, "/usr/local/cuda") if root and root != "/usr"]


def _cuda_of_matrix(run_context: RunContext) -> str | None:
    matrix = cells.read_matrix(run_context.project.config.matrix, f"{TABLE}.matrix", Request())
    return cells.make_cell(matrix[0].values).cuda


def _archs(run_context: RunContext, extension: Extension, cell: Cell) -> tuple[list[Arch], str]:
    if not cell.cuda:
        return [], ""
    compat, variable = run_context.project.config.compat, "TORCH_CUDA_ARCH_LIST"
    listed = extension.table.env.get(variable) or os.environ.get(variable)
    if extension.archs or listed:
        archs = extension.archs or cells.read_archs([listed or ""], variable)
        cells.check_archs(archs, cell, compat, f"{WHERE}.archs" if extension.archs else variable)
        return archs, "" if extension.archs else f"from {variable}"
    own, known = capabilities(find_gpus().gpus), cells.cuda_facts(cell, compat).archs.split()
    if own and all(Arch.parse(arch).code in known for arch in own):
        return cells.read_archs(own, "nvidia-smi"), "this machine's GPUs"
    return cells.default_archs(cell.cuda), f"the default for CUDA {cell.cuda}"
