"""Builds images with buildx, and reads and writes registries with Docker's logins."""

import json
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.system import process
from wheelkiln.system.log import Log, hide, redact
from wheelkiln.system.process import CommandFailed
from wheelkiln.system.retry import retry

from .engines import Engine, Unavailable, find_engine

_ABSENT = re.compile(r": not found$|manifest unknown|name unknown", re.MULTILINE)
_REFUSED = re.compile(r"unauthorized|denied|authoriz|authentication|basic auth|forbidden", re.I)
_RETRIES = 3
_OLDEST_BUILDX = (0, 15)
_ANSWER_SECONDS = 120


class DockerBuild(NamedTuple):
    """The inputs of one `docker buildx build`."""

    context: Path
    dockerfile: Path
    target: str
    network: str
    arguments: Mapping[str, str]
    secrets: Mapping[str, str]
    """Each id's variable, or `file:PATH`."""
    needs_local_images: bool


class RegistryImage(NamedTuple):
    """An image, or a list of them, in a registry."""

    digest: str
    platforms: list[str]
    labels: dict[str, str]


class Buildx:
    """A run's access to Docker and buildx. It finds both programs on first use."""

    def __init__(self, fetch: Callable[[Log], Path], builds_at_once: int) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._found: tuple[Engine, list[str]] | None = None
        self._build_slots = threading.Semaphore(builds_at_once)

    def engine(self, log: Log) -> Engine:
        """Return the container engine, or raise if none answers."""
        return self._programs(log)[0]

    def _programs(self, log: Log) -> tuple[Engine, list[str]]:
        """Return the engine, and the command for buildx, which is fetched if need be."""
        with self._lock:
            if self._found is None:
                try:
                    engine = find_engine()
                except Unavailable as problem:
                    raise WheelkilnError(f"images need Docker, but {problem}.") from None
                if engine.is_podman:
                    raise WheelkilnError(
                        f"images need Docker, and {engine.program} is Podman, whose buildx has no "
                        "imagetools and no inline cache. Name Docker in WHEELKILN_ENGINE."
                    )
                plugin = [engine.program, "buildx"]
                self._found = engine, plugin if _is_usable(plugin) else [str(self._fetch(log))]
            return self._found

    def build(
        self,
        recipe: DockerBuild,
        options: Sequence[str],
        log: Log,
        on_missing_secret: Callable[[str], None],
    ) -> None:
        """Run a build once a slot is free. `options` are further arguments for buildx."""
        engine, buildx = self._programs(log)
        argv = [*buildx, "build", "--progress=plain", f"--file={recipe.dockerfile}", *options]
        if recipe.needs_local_images:
            # Only the engine's own builder, which has its context's name, sees its images.
            context = process.query([engine.program, "context", "show"]).output.strip()
            argv.append(f"--builder={context or 'default'}")
        if recipe.target:
            argv.append(f"--target={recipe.target}")
        if recipe.network:
            argv.append(f"--network={recipe.network}")
        argv += [f"--build-arg={name}={value}" for name, value in recipe.arguments.items()]

        for id, variable in recipe.secrets.items():
            file = Path(variable.removeprefix("file:")).expanduser()
            if variable.startswith("file:") and file.is_file():
                hide(file.read_text("utf-8-sig", "replace"))
                argv.append(f"--secret=id={id},src={file}")
            elif os.environ.get(variable):
                hide(os.environ[variable])
                argv.append(f"--secret=id={id},env={variable}")
            else:
                on_missing_secret(f"{variable} is missing, so the build gets no secret {id}.")

        while not self._build_slots.acquire(timeout=0.2):
            process.check_cancelled()
        try:
            # Attestations would turn a single image into a manifest list.
            env = {**os.environ, "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
            process.run([*argv, "--", str(recipe.context)], log, "the build", env=env)
        finally:
            self._build_slots.release()

    def local(self, name: str, log: Log) -> dict[str, Any] | None:
        """Return what `docker image inspect` says of a local image, or None if it is missing."""
        answer = process.query([self.engine(log).program, "image", "inspect", "--", name])
        return None if answer.status else dict(json.loads(answer.output)[0])

    def docker(self, log: Log, what: str, *arguments: str) -> str:
        """Run an engine command that talks to a registry, with retries, and return its output."""
        return _run_with_retries([self.engine(log).program, *arguments], log, what)

    def point(self, tags: Sequence[str], sources: Sequence[str], log: Log) -> None:
        """Point tags at images, within the registry.

        A single source keeps its digest, and several become a manifest list.
        """
        argv = [*self._programs(log)[1], "imagetools", "create", "--prefer-index=false"]
        argv += [f"--tag={tag}" for tag in tags]
        _run_with_retries([*argv, *sources], log, f"pushing {tags[0]}")

    def remote(self, name: str, log: Log, *, patient: bool = True) -> RegistryImage | None:
        """Return an image in a registry, or None if it is missing. Retry only if `patient`."""
        found = self._inspect(name, "--format={{json .}}", log, _RETRIES if patient else 0)
        if found is None:
            return None
        images = found.get("image") or {}
        configs = [images] if "architecture" in images else list(images.values())
        real = [config for config in configs if config.get("os", "unknown") != "unknown"]
        labels = (real[0].get("config", {}).get("Labels") if real else None) or {}
        platforms = [f"{config['os']}/{config['architecture']}" for config in real]
        return RegistryImage(found["manifest"]["digest"], platforms, labels)

    def compressed_size(self, repository: str, digest: str, log: Log) -> int:
        """Return an image's size in the registry or, for a manifest list, its largest image's."""
        manifest = self._inspect(f"{repository}@{digest}", "--raw", log) or {}
        if parts := manifest.get("manifests"):
            return max(self.compressed_size(repository, part["digest"], log) for part in parts)
        return sum(int(layer["size"]) for layer in manifest.get("layers", []))

    def _inspect(self, name: str, form: str, log: Log, retries: int = _RETRIES) -> Any:
        """Return what the registry says about an image, or None if it has no such image."""
        argv = [*self._programs(log)[1], "imagetools", "inspect", form, "--", name]

        def attempt() -> Any:
            answer = process.query(argv, timeout=_ANSWER_SECONDS)
            if not answer.status:
                return json.loads(answer.output)
            log.write(f"{name}: {answer.errors}")
            if _ABSENT.search(answer.errors):
                return None
            reason = redact(answer.errors.rpartition("\n")[2].removeprefix("ERROR: "))
            raise _registry_error(f"{name} can't be read ({reason})", answer.errors)

        try:
            return retry(attempt, retries, log.write)
        except WheelkilnError as error:
            raise Unavailable(str(error)) from None


def _is_usable(buildx: list[str]) -> bool:
    """Return whether this buildx is installed, and new enough to have `--prefer-index`."""
    answer = process.query([*buildx, "version"])
    version = re.search(r"\sv?(\d+)\.(\d+)", answer.output)
    is_old = version is not None and (int(version[1]), int(version[2])) < _OLDEST_BUILDX
    return not answer.status and not is_old


def _run_with_retries(argv: list[str], log: Log, what: str) -> str:
    """Run a command that talks to a registry, and return its output."""

    def attempt() -> str:
        try:
            return process.run(argv, log, what).output
        except CommandFailed as failure:
            last_line = failure.output.strip().rpartition("\n")[2]
            raise _registry_error(str(failure), last_line) from None

    return retry(attempt, _RETRIES, log.write)


def _registry_error(message: str, output: str) -> WheelkilnError:
    """Return the error for a registry's answer. Only a refused login is not worth a retry."""
    if _REFUSED.search(output):
        return WheelkilnError(f"{message}. Log in with `docker login`.")
    return TransientError(message)
