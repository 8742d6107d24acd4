import argparse
import itertools
import os
import time

import platformdirs

from wheelkiln.launcher.machine import Machine
from wheelkiln.system.units import duration, size

from . import comparisons, editing, planning
from .cross import cross
from .merging import merging
from .scaling import scaling
from .scheduling import scheduling
from .workloads import CAUSAL_CONV1D, CAUSAL_CONV1D_SAMPLE, ORDINARY, TORCH_SCATTER


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench --")
    parser.add_argument(
        "names",
        nargs="*",
        help="plan and quick (the default), ordinary, ordinary-archs, ordinary-matrix, scatter, "
        "flash, nine-archs, edit, inline, cross, merged, changes, gpus",
    )
    parser.add_argument(
        "--archs", action="append", help="for merged (causal-conv1d's nine) and cross (8.0)"
    )
    parser.add_argument("--image", help="a local builder image, for cibuildwheel")
    parser.add_argument(
        "--every-cell", action="store_true", help="have baselines build all cells, not one a kind"
    )
    parser.add_argument(
        "--cache",
        default=platformdirs.user_cache_dir("wheelkiln-bench"),
        help="for downloads, logs and traces; its compile cache is emptied",
    )
    options = parser.parse_args()
    available = {
        "plan": itertools.chain(planning.many_cells(), scaling()),
        "changes": planning.large_change(),
        "gpus": scheduling(),
        "quick": comparisons.matrix(CAUSAL_CONV1D_SAMPLE, options.image, options.every_cell),
        "ordinary": comparisons.one_cell(ORDINARY),
        "ordinary-archs": comparisons.default_architectures(ORDINARY),
        "ordinary-matrix": comparisons.matrix(ORDINARY, options.image, options.every_cell),
        "scatter": comparisons.one_cell(TORCH_SCATTER),
        "flash": comparisons.flash_attn(),
        "nine-archs": comparisons.matrix(CAUSAL_CONV1D, options.image, options.every_cell),
        "edit": editing.kernel_edit(),
        "inline": editing.inline_kernels(),
        "cross": cross(options.archs or ["8.0"]),
        "merged": merging(options.archs or CAUSAL_CONV1D.archs),
    }
    if unknown := set(options.names) - set(available):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(available)}")
    os.environ["WHEELKILN_CACHE"] = options.cache
    machine, started = Machine(), time.monotonic()
    print(
        f"{machine.cores()} cores, {size(machine.memory().total)}; logs and traces: {options.cache}"
    )
    for name in options.names or ["plan", "quick"]:
        for row in available[name]:
            print(f"| {' | '.join(row)} |", flush=True)
    print(f"done in {duration(time.monotonic() - started)}")


main()
