"""Running a user's script: on its own GPUs and port, within its time, and again if it fails."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from ..config.scripts import ScriptSettings, Volume
from ..engine.activity import Activity, Outcome
from ..engine.reservations import LOCKS_VARIABLE, reserved_port
from ..errors import WheelkilnError
from ..process import Finished
from ..report.excerpt import excerpt
from ..report.log import redact
from ..report.text import duration
from ..runtime.base import Runtime
from ..runtime.container import mount
from ..runtime.engines import Image
from ..runtime.gpus import Gpu
from .shared import Shared
from .variables import own_variables, search_path


class Command(NamedTuple):
    runtime: Runtime
    argv: list[str]
    env: dict[str, str]
    cwd: Path


SetUp = Callable[[list[str]], AbstractContextManager[Command]]
"""Given a container's arguments. Each attempt is set up anew."""


def run_script(
    shared: Shared,
    activity: Activity,
    name: str,
    settings: ScriptSettings,
    image: Image | None,
    set_up: SetUp,
) -> Outcome:
    retries = settings.retries if shared.request.retries is None else shared.request.retries
    gpus = activity.reservation.gpus
    arguments = _container_arguments(shared, settings, image, gpus) if image else []
    for attempt in range(1, retries + 2):
        with activity.reservation.in_use(activity.warn), set_up(arguments) as command:
            on = f" on GPU {','.join(gpu.ordinal for gpu in gpus)}" if gpus else ""
            activity.enter(f"running{on}" + f", attempt {attempt}" * (attempt > 1))
            finished = _run(command, settings, gpus)
        if not (finished.status or finished.timed_out):
            how = f"on attempt {attempt}" if attempt > 1 else f"with {_count(gpus)}"
            return Outcome("passed", f"{name} passed {how}", attempts=attempt)
    output = excerpt(redact(finished.output))
    if finished.timed_out:
        detail = f"{name} was stopped at its timeout of {duration(settings.timeout)}\n{output}"
        return Outcome("timeout", detail.strip(), attempts=attempt)
    detail = f"{name} exited with {finished.status}\n{output}"
    return Outcome("failed", detail.strip(), attempts=attempt)


def _count(gpus: list[Gpu]) -> str:
    return f"{len(gpus) or 'no'} GPU{'s' * (len(gpus) > 1)}"


def _run(command: Command, settings: ScriptSettings, gpus: list[Gpu]) -> Finished:
    runtime = command.runtime
    own = own_variables(settings)
    # A container has only the GPUs that it was given.
    visible = map(str, range(len(gpus))) if runtime.is_container else (gpu.ordinal for gpu in gpus)
    fixed = {
        "PATH": search_path(command.env["PATH"], own, runtime),
        "CUDA_VISIBLE_DEVICES": ",".join(visible),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "WHEELKILN_GPUS": str(len(gpus)),
        # A run inside the script would otherwise wait for the GPUs that the script holds.
        LOCKS_VARIABLE: str(runtime.work / "locks"),
    }
    with reserved_port() as port, _temporary_folder(runtime) as temporary:
        defaults = {
            "TMPDIR": temporary,
            "PYTHONUNBUFFERED": "1",
            "MASTER_PORT": str(port),
            "PET_MASTER_PORT": str(port),
            # torchrun prefers this even to a --master-port that the script has hard-coded.
            "PET_RDZV_ENDPOINT": f"127.0.0.1:{port}",
        }
        if not runtime.is_container and "LD_LIBRARY_PATH" in os.environ:
            defaults["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]  # it may hold the driver
        env = defaults | command.env | own | fixed
        return runtime.run(
            command.argv, "", env=env, cwd=command.cwd, check=False, timeout=settings.timeout
        )


@contextmanager
def _temporary_folder(runtime: Runtime) -> Iterator[str]:
    """Not in the cache: data loaders make sockets there, whose paths end at 107 bytes."""
    if runtime.is_container:
        yield "/tmp"
    else:
        with tempfile.TemporaryDirectory(prefix="wheelkiln-", ignore_cleanup_errors=True) as folder:
            yield folder


def _container_arguments(
    shared: Shared, settings: ScriptSettings, image: Image, gpus: list[Gpu]
) -> list[str]:
    arguments = [_volume(volume, shared.project.root) for volume in settings.volumes]
    if not any(word.startswith("--ipc") for word in shared.project.config.container_args):
        arguments.append(f"--shm-size={settings.shm_bytes}")
    return arguments + image.engine.gpu_arguments([gpu.uuid for gpu in gpus])


def _volume(volume: Volume, root: Path) -> str:
    source = root / os.path.expanduser(volume.source)
    if not source.exists():
        raise WheelkilnError(
            f"the volume for {volume.target} is missing: there is no {source}. Create it, or "
            "correct volumes."
        )
    return mount(source.resolve(), volume.target, *["readonly"] * volume.read_only)
