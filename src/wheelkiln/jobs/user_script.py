"""Runs a user's script with its own GPUs and port, a timeout, and retries."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from wheelkiln.accelerators.cuda.devices import Gpu, container_arguments, visibility_variables
from wheelkiln.commands.suite_counts import SuiteCounter, describe_counts, only_skipped
from wheelkiln.commands.variables import own_variables, search_path
from wheelkiln.config.scripts import ScriptSettings, Volume
from wheelkiln.errors import WheelkilnError
from wheelkiln.model.results import FAILURES, Outcome, Status
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.container import mount
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.log import redact
from wheelkiln.system.process import Finished
from wheelkiln.system.units import counted, duration

from .job_context import JobContext
from .reservations import LOCKS_VARIABLE, reserved_port
from .run_context import RunContext


class ScriptCommand(NamedTuple):
    """A script's command line, and where it runs."""

    runtime: Runtime
    argv: list[str]
    env: dict[str, str]
    cwd: Path
    site: Path | None = None
    """The `site-packages` of the script's own environment, if it has one."""


SetUp = Callable[[list[str]], AbstractContextManager[ScriptCommand]]
"""Prepares one attempt of a script, given the extra arguments for its container."""


def run_script(
    run_context: RunContext,
    job_context: JobContext,
    name: str,
    settings: ScriptSettings,
    image: ContainerImage | None,
    set_up: SetUp,
) -> Outcome:
    """Run a script until it passes or has no retries left. `name` is what messages call it."""
    retries = (
        settings.retries
        if run_context.request.run.retries is None
        else run_context.request.run.retries
    )
    gpus = job_context.reservation.gpus
    arguments = _container_arguments(run_context, settings, image, gpus) if image else []
    for attempt in range(1, retries + 2):
        with job_context.reservation.in_use(job_context.warn), set_up(arguments) as command:
            on = f" on GPU {','.join(gpu.ordinal for gpu in gpus)}" if gpus else ""
            again = f", attempt {attempt}" if attempt > 1 else ""
            job_context.enter(f"running{on}{again}")
            finished, counts = _run(command, settings, gpus)
        is_skipped = only_skipped(finished.status, counts)
        if is_skipped or not (finished.status or finished.timed_out):
            break

    status: Status
    if finished.timed_out:
        status, ending = "timeout", f"was stopped at its timeout of {duration(settings.timeout)}"
    elif is_skipped:
        status, ending = "skipped", f"ran no test with {_gpu_count(gpus)}"
    elif finished.status:
        status, ending = "failed", f"exited with {finished.status}"
    else:
        how = f"on attempt {attempt}" if attempt > 1 else f"with {_gpu_count(gpus)}"
        status, ending = "passed", f"passed {how}"
    output = excerpt(redact(finished.output)) if status in FAILURES else ""
    detail = f"{name} {ending}{describe_counts(counts)}\n{output}".strip()
    return Outcome(status, detail, attempts=attempt, counts=counts)


def _gpu_count(gpus: list[Gpu]) -> str:
    return counted(len(gpus), "GPU") if gpus else "no GPU"


def _run(
    command: ScriptCommand, settings: ScriptSettings, gpus: list[Gpu]
) -> tuple[Finished, dict[str, int] | None]:
    """Run one attempt, and return its end with the counts of its tests."""
    runtime = command.runtime
    own = own_variables(settings)
    fixed = {
        "PATH": search_path(command.env["PATH"], own, runtime),
        **visibility_variables(gpus, in_container=runtime.is_container),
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
        counter = SuiteCounter(runtime.work / "counter")
        env |= counter.variables(runtime.env | env, command.site)
        finished = runtime.run(
            command.argv, "", env=env, cwd=command.cwd, check=False, timeout=settings.timeout
        )
        return finished, counter.read(finished.output)


@contextmanager
def _temporary_folder(runtime: Runtime) -> Iterator[str]:
    """Yield a folder for the script's TMPDIR.

    It is not in the cache: data loaders make sockets there, whose paths may have only 107 bytes.
    """
    if runtime.is_container:
        yield "/tmp"
    else:
        with tempfile.TemporaryDirectory(prefix="wheelkiln-", ignore_cleanup_errors=True) as folder:
            yield folder


def _container_arguments(
    run_context: RunContext, settings: ScriptSettings, image: ContainerImage, gpus: list[Gpu]
) -> list[str]:
    arguments = [_volume(volume, run_context.project.root) for volume in settings.volumes]
    if not any(word.startswith("--ipc") for word in run_context.project.config.container_args):
        arguments.append(f"--shm-size={settings.shm_bytes}")
    return arguments + container_arguments(image.engine, gpus)


def _volume(volume: Volume, root: Path) -> str:
    source = root / os.path.expanduser(volume.source)
    if not source.exists():
        raise WheelkilnError(
            f"the volume for {volume.target} is missing: there is no {source}. Create it, or "
            "correct volumes."
        )
    options = ["readonly"] if volume.read_only else []
    return mount(source.resolve(), volume.target, *options)
