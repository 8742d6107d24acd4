"""Runs a job's commands in a container that is removed when the job ends."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import uv

from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import Indexes
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log
from wheelkiln.system.process import Argv

from .base import Runtime
from .engines import ContainerImage

_UV = "/opt/wheelkiln/uv"
# In the environment of the engine's client these would change its behaviour, so they are passed as
# arguments. None of them is a secret.
_BY_VALUE = re.compile(r"PATH|HOME|TMPDIR|LD_\w+|XDG_\w+|SSL_CERT_(?:FILE|DIR)")


class Container(Runtime):
    """A runtime that runs each command with `exec` in one long-lived container."""

    is_container = True
    uv = _UV

    def __init__(
        self,
        image: ContainerImage,
        cache: Cache,
        indexes: Indexes,
        log: Log,
        work: Path,
        platform: str,
    ) -> None:
        super().__init__(cache, indexes, log, work, platform)
        self._image = image
        self._name = f"wheelkiln-{os.urandom(6).hex()}"
        self.scope = image.id
        (work / "home").mkdir(exist_ok=True)
        self.env |= {"HOME": str(work / "home"), "USER": "builder"}

    @contextmanager
    def started(self, extra_arguments: Sequence[str]) -> Iterator[None]:
        """Keep the container running during the `with` block."""
        engine = self._image.engine
        argv = [engine.program, "run", "--rm", "--init", "--interactive", "--name", self._name]
        argv += ["--label", "wheelkiln", "--security-opt", "label=disable", *engine.user_arguments]
        if not any(word.startswith("--net") for word in extra_arguments):
            # So that a mirror or a proxy on the host's loopback works as it does outside.
            argv += ["--network", "host"]
        argv += [mount(folder, folder) for folder in self.cache.folders]
        argv.append(mount(self._linux_uv(), _UV, "readonly"))
        argv += [mount(path, path, "readonly") for path in set(self.indexes.local_paths)]
        # The container ends when our end of the pipe closes, even after `kill -9`.
        argv += [*extra_arguments, "--entrypoint", "sh", self._image.id, "-c", "echo ready; read _"]
        self.log.write(f"starting {self._name} from {self._image.name}")
        try:
            with process.background(argv, f"starting a container from {self._image.name}"):
                self._read_image_settings()
                yield
        finally:
            process.query([engine.program, "rm", "--force", self._name], timeout=60)

    def _read_image_settings(self) -> None:
        """Take PATH, CC and CXX from the image, and check that the container sees the cache."""
        script = 'test -d "$1" && echo "$PATH" && echo "$CC" && echo "$CXX"'
        argv = [self._image.engine.program, "exec", self._name, "sh", "-c", script, "sh"]
        answer = process.query([*argv, self.work])
        if answer.status:
            process.check_cancelled()
            raise WheelkilnError(
                f"the container can't see {self.cache.root}. The engine must run on this machine "
                "and be allowed to mount that folder: set WHEELKILN_CACHE, or use --runtime host."
            )
        settings = zip(("PATH", "CC", "CXX"), answer.output.splitlines(), strict=False)
        self.env |= {name: value for name, value in settings if value}

    def _linux_uv(self) -> Path:
        """Return a uv that runs in the container. On other systems than Linux it is fetched."""
        own = uv.find_uv_bin()
        if sys.platform == "linux":
            return Path(own)
        release = version("uv")

        def fetch(folder: Path) -> None:
            target = ["--target", str(folder), "--python", sys.executable]
            target += ["--python-platform", f"{self.platform}-unknown-linux-musl"]
            argv = [own, "pip", "install", *self.indexes.arguments, *target, f"uv=={release}"]
            process.run(argv, self.log, "fetching uv for Linux", env=self.env | self.indexes.env())

        folder = self.cache.toolchains / f"uv-{release}-{self.platform}"
        return self.cache.made_once(folder, fetch) / "bin/uv"

    def _wrap(
        self, argv: Argv, env: dict[str, str], cwd: Path, *, terminal: bool = False
    ) -> tuple[Argv, dict[str, str], Path | None]:
        outer: list[str | Path] = [self._image.engine.program, "exec", "--workdir", cwd]
        if terminal:
            outer.append("-it" if sys.stdin.isatty() else "-i")
        by_name = {name: value for name, value in env.items() if not _BY_VALUE.fullmatch(name)}
        for name, value in env.items():
            outer += ["--env", name if name in by_name else f"{name}={value}"]
        return [*outer, self._name, *argv], {**os.environ, **by_name}, None


def mount(source: str | Path, target: str | Path, *options: str) -> str:
    """Return the engine's argument for a bind mount, quoted so that any path works."""
    fields = ["type=bind", f"source={source}", f"target={target}", *options]
    return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)
