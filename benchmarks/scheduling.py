"""24 examples that sleep, on 8 stand-in GPUs, against a time that no schedule can beat."""

import os
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import stand_in_gpus
from .commands import NOXFILE, Row, timed

_GPUS = 8
# `mkdir` fails if another example has that GPU.
_SCRIPT = """set -e
test "$WHEELKILN_GPUS" = {gpus}
for gpu in ${{CUDA_VISIBLE_DEVICES//,/ }}; do mkdir ../../held.$gpu; done
sleep {seconds}
for gpu in ${{CUDA_VISIBLE_DEVICES//,/ }}; do rmdir ../../held.$gpu; done
"""


def scheduling() -> Iterator[Row]:
    chance = random.Random(0)
    examples = [(gpus, chance.randint(3, 20)) for gpus in [1, 2, 4] * 8]
    best = max(sum(g * s for g, s in examples) / _GPUS, *(seconds for _, seconds in examples))
    yield "24 examples on 8 GPUs: their GPU-seconds, over 8", f"{best:.1f}s", "1x"
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        stand_in_gpus.install(root / "bin", _GPUS)
        lines = ["[tool.wheelkiln.examples.overrides]"]
        for index, (gpus, seconds) in enumerate(examples):
            folder = root / f"examples/e{index:02}"
            folder.mkdir(parents=True)
            (folder / "test_ci.sh").write_text(_SCRIPT.format(gpus=gpus, seconds=seconds))
            lines.append(f"{folder.name}.gpus = {gpus}")
        (root / "pyproject.toml").write_text("\n".join(lines))
        (root / "noxfile.py").write_text(NOXFILE)
        env = {
            "PATH": f"{root / 'bin'}:{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(_GPUS))),
            "WHEELKILN_LOCKS": str(root / "locks"),
        }
        argv = [sys.executable, "-m", "nox", "-s", "examples", "--", "--all", "--require-gpus"]
        for label in ("first run, with no recorded times", "second run"):
            took = timed(argv, root, env).seconds
            yield f"the same: {label}", f"{took:.1f}s", f"{took / best:.2f}x; no GPU was shared"
