"""Finds Docker or Podman, and chooses between a container and the host."""

import os
import re
import shutil
import sys
import threading
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.system import process
from wheelkiln.system.log import Log

_ANSWER_SECONDS = 20
_OLDEST_PODMAN = (4, 1)


class Engine(NamedTuple):
    """A container engine that answers."""

    program: str
    user_arguments: tuple[str, ...]
    """The arguments that make the caller the owner of the files that a container writes."""
    is_podman: bool = False
    has_containerd_store: bool = False


class ContainerImage(NamedTuple):
    """An image that an engine has locally."""

    engine: Engine
    name: str
    id: str


class ImageRequest(NamedTuple):
    """The image that a job would run in, if it runs in a container."""

    name: str
    prefers_container: bool = True
    """Whether `runtime = "auto"` should try the image at all."""
    needs_linux: bool = False


class Unavailable(WheelkilnError):
    """An engine, an image or a registry can't be reached."""


class PullFailed(Unavailable):
    """An engine answers, but can't get an image."""


def find_engine() -> Engine:
    """Return the engine that WHEELKILN_ENGINE names, or else the first that answers."""
    # Jobs wait for each other here, and after Ctrl-C none should ask a silent daemon again.
    process.check_cancelled()
    named = os.environ.get("WHEELKILN_ENGINE")
    problems = []
    for program in [named] if named else ["docker", "podman"]:
        if not shutil.which(program):
            problems.append(f"{program} is not installed")
            continue
        answer = process.query([program, "info", "--format", "{{json .}}"], timeout=_ANSWER_SECONDS)
        if answer.status == 0 and '"ServerErrors":[' not in answer.output:
            try:
                return _describe_engine(program, answer.output)
            except Unavailable as problem:
                problems.append(str(problem))
                continue
        reason = answer.errors.strip().rpartition("\n")[2] or "its daemon is not running"
        problems.append(f"{program} doesn't answer ({reason})")
    raise Unavailable("; ".join(problems))


def _describe_engine(program: str, info: str) -> Engine:
    """Return the engine that gave this `info`. A program named `docker` may be Podman."""
    is_podman = '"buildahVersion"' in info
    version = re.search(r'"Version":\s*"(\d+)\.(\d+)', info)
    if is_podman and version and (int(version[1]), int(version[2])) < _OLDEST_PODMAN:
        raise Unavailable(
            f"{program} is Podman {version[1]}.{version[2]}, and its mounts need 4.1 or later"
        )
    return Engine(program, _user_arguments(info), is_podman, "io.containerd.snapshotter" in info)


def _user_arguments(info: str) -> tuple[str, ...]:
    compact = "".join(info.split())
    user = ("--user", f"{os.getuid()}:{os.getgid()}")
    if '"rootless":true' in compact:
        return ("--userns=keep-id", *user)
    # Under rootless Docker, the container's root is the caller already.
    return () if "name=rootless" in compact else user


class RuntimeChooser:
    """Chooses between a container and the host. It looks for the engine and each image once."""

    def __init__(self, mode: str, *, in_ci: bool = False) -> None:
        self._mode = mode
        self._in_ci = in_ci
        self._lock = threading.Lock()
        self._engine: Engine | Unavailable | None = None
        self._images: dict[str, ContainerImage | Unavailable] = {}

    def choose(self, request: ImageRequest, log: Log) -> tuple[ContainerImage | None, str]:
        """Return the image to build in, or None for the host, and the reason for that choice."""
        if self._mode == "host":
            return _use_host(request, 'runtime is "host"')
        if self._mode == "auto" and not request.prefers_container:
            return _use_host(request, "the cell has no CUDA and names no image")
        with self._lock:
            if request.name not in self._images:
                try:
                    self._images[request.name] = self._obtain(request.name, log)
                except Unavailable as problem:
                    self._images[request.name] = problem
        found = self._images[request.name]
        if isinstance(found, ContainerImage):
            return found, f"{found.engine.program} answers and has the image"
        if self._mode == "auto" and self._in_ci and isinstance(found, PullFailed):
            raise WheelkilnError(
                f"{found}. The host would give another wheel, so CI doesn't fall back "
                'to it. Run the job again, name another image, or set runtime = "host".'
            )
        if self._mode == "auto":
            return _use_host(request, str(found))
        raise WheelkilnError(
            f'runtime is "container", but {found}. Start an engine, name another image, '
            "or use --runtime host."
        )

    def _obtain(self, name: str, log: Log) -> ContainerImage:
        """Return the image, and pull it first if the engine lacks it."""
        process.check_cancelled()
        if self._engine is None:
            try:
                self._engine = find_engine()
            except Unavailable as problem:
                self._engine = problem
        if isinstance(self._engine, Unavailable):
            raise self._engine
        program = self._engine.program
        inspect = [program, "image", "inspect", "--format", "{{.Id}}", "--", name]
        if process.query(inspect).status:
            pull = process.run([program, "pull", "--", name], log, "", check=False)
            if pull.status:
                reason = pull.output.strip().rpartition("\n")[2]
                raise PullFailed(f"the image {name} can't be pulled ({reason})")
        return ContainerImage(self._engine, name, process.query(inspect).output.strip())


def _use_host(request: ImageRequest, why: str) -> tuple[None, str]:
    if request.needs_linux and sys.platform != "linux":
        raise WheelkilnError(
            f"CUDA wheels are built on Linux, so this machine needs a container, but {why}. "
            'Start Docker or Podman, and set runtime to "auto" or "container".'
        )
    return None, why
