"""Compiles outside a wheel's build: the edit loop, and kernels that are compiled at run time."""

import sys
from collections.abc import Iterator
from pathlib import Path

from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.units import duration

from .baselines import build_variables
from .commands import NOXFILE, Row
from .kiln import phase_seconds, step_seconds
from .stage import Stage, Timing
from .workloads import ORDINARY

_PYTHON, _TORCH = "3.11", "2.14.1"
_INLINE = """
import sys
from torch.utils.cpp_extension import load_inline

name, operator = sys.argv[1:]
declaration = f"torch::Tensor {name}(torch::Tensor x, double y)"
kernel = f"__global__ void kernel(float* x, float y) {{ x[threadIdx.x] {operator}= y; }}"
launch = "{ kernel<<<1, x.numel()>>>(x.data_ptr<float>(), y); return x; }"
load_inline(name, declaration + ";", kernel + declaration + launch, functions=[name])
"""


class _Sides:
    """One environment, with the variables of the plain tools and those of wheelkiln."""

    def __init__(self) -> None:
        self.stage = stage = Stage(ORDINARY, [_PYTHON], [_TORCH])
        remove_tree(stage.cache.compile)
        environment = stage.folder / "env"
        self.python = environment / "bin/python"
        shared = {
            "PATH": f"{environment / 'bin'}:{stage.host.env['PATH']}",
            "VIRTUAL_ENV": str(environment),
            "TORCH_CUDA_ARCH_LIST": ";".join(ORDINARY.archs),
            "TORCH_EXTENSIONS_DIR": str(stage.folder / "extensions"),
        }
        self.plain = shared | build_variables(stage, next(environment.glob("lib/*/site-packages")))
        self.kiln = shared | {"WHEELKILN_CACHE": str(stage.cache.root)}


def _row(name: str, timing: Timing, baseline: Timing) -> Row:
    cores = f"{timing.core_seconds:.0f} core-seconds"
    ratios = timing.seconds / baseline.seconds, timing.core_seconds / baseline.core_seconds
    return name, duration(timing.seconds), f"{ratios[0]:.2f}x; {cores}, {ratios[1]:.2f}x"


def _edit_kernel(source: Path) -> None:
    file = source / "scale.cu"
    file.write_text(file.read_text().replace("input[index] * factor", "input[index] / factor"))


def kernel_edit() -> Iterator[Row]:
    sides = _Sides()
    stage = sides.stage
    source = stage.fresh_source("plain")
    stage.timed([sides.python, "setup.py", "build_ext", "--inplace"], sides.plain, source)
    _edit_kernel(source)
    ninja = stage.timed(["ninja"], sides.plain, next(source.glob("build/temp.*")))
    yield _row("an edit inside a kernel: ninja alone, with no link", ninja, ninja)

    source = stage.fresh_source("kiln")
    (source / "noxfile.py").write_text(NOXFILE)
    (source / "pyproject.toml").write_text("[tool.wheelkiln.ext]\n")
    ext = [sys.executable, "-m", "nox", "-s", "ext"]
    stage.timed(ext, sides.kiln, source)
    _edit_kernel(source)
    yield _row("the same: nox -s ext", stage.timed(ext, sides.kiln, source), ninja)
    yield "its steps", step_seconds(source), phase_seconds(source)


def inline_kernels() -> Iterator[Row]:
    sides = _Sides()
    stage, script = sides.stage, [str(sides.python), "-c", _INLINE]
    run = [sys.executable, "-m", "wheelkiln", "run", "--", *script]
    stage.timed([sides.python, "-c", "import torch.utils.cpp_extension"], sides.plain)
    plain = stage.timed([*script, "plain", "-"], sides.plain)
    yield _row("a load_inline kernel: plain torch", plain, plain)
    for name, arguments in [
        ("the first under wheelkiln run", ["first", "*"]),
        ("a second, different one", ["second", "+"]),
        ("the second, edited inside its kernel", ["second", "/"]),
    ]:
        yield _row(name, stage.timed([*run, *arguments], sides.kiln), plain)
