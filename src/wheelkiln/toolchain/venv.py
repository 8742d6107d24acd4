"""A cell's virtual environment.

Small files are private copies, so a build may edit them. Large libraries, which are nearly all of
torch's 5 GB, are read-only hard links to the package cache, and are watched for changes.
"""

import hashlib
import json
import os
import re
import stat
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.installer import install_command
from wheelkiln.runtime.base import Runtime
from wheelkiln.system import process
from wheelkiln.system.cache_dir import remove_tree

from . import hard_links
from .hard_links import Stamp, stamp
from .python import Python

SHARED_FROM_BYTES = 8 << 20


class Environment:
    """A new virtual environment at `path`, which replaces whatever was there."""

    def __init__(self, runtime: Runtime, python: Python, path: Path) -> None:
        self._runtime = runtime
        self._shared: dict[str, Stamp] = {}
        self.path = path
        self.python = path / "bin/python"
        self.pins: list[str] = []
        """Requirements that every later install must leave as they are."""
        self.framework_headers = ""
        """A folder whose files `make_private` gives the same times in every environment."""
        remove_tree(path)
        argv = [runtime.uv, "venv", "--quiet", "--python", python.executable, str(path)]
        runtime.run(argv, "creating an environment")
        self.site = next(path.glob("lib/python*/site-packages"))

    def activation(self) -> dict[str, str]:
        """Return the variables that activate the environment."""
        return {
            "VIRTUAL_ENV": str(self.path),
            "PATH": f"{self.path / 'bin'}{os.pathsep}{self._runtime.env['PATH']}",
            # Outside the environment, so that checks reuse the bytecode that the build compiled.
            "PYTHONPYCACHEPREFIX": str(bytecode_prefix(self._runtime)),
        }

    def install(
        self,
        requirements: Sequence[str],
        what: str,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        options: Sequence[str] = (),
        link_mode: str = "hardlink",
        pinned: bool = True,
    ) -> None:
        """Install requirements with uv and its `options`. `what` names this step in an error."""
        if requirements:
            runtime = self._runtime
            arguments = ["--python", str(self.python), f"--link-mode={link_mode}", *options]
            arguments += ["--", *(self.pins if pinned else ()), *requirements]
            argv, added = install_command(runtime.uv, runtime.indexes, arguments, env or {})
            runtime.run(argv, what, env=added, cwd=cwd)

    def keep_bytecode_of(self, packages: Sequence[str]) -> None:
        """Share with other builds the bytecode of the standard library, and of these packages."""
        runtime = self._runtime
        settings = (self.path / "pyvenv.cfg").read_text(encoding="utf-8")
        for home in re.findall(r"(?m)^home = (/.*)", settings):
            library = Path(home).parent / "lib" / self.site.parent.name
            keep_bytecode(runtime, library, f"{runtime.scope} {library}")
        for package in packages:
            for record in self.site.glob(f"{package}-*.dist-info"):
                # Each platform's wheel has files of another age.
                tags = (record / "WHEEL").read_bytes() if (record / "WHEEL").exists() else b""
                identity = f"{record.name} {self.site.parent.name} {tags!r}"
                keep_bytecode(runtime, self.site / package, identity)

    def version_of(self, package: str) -> str:
        """Return the version of an installed package."""
        return next(self.site.glob(f"{package}-*.dist-info")).stem.partition("-")[2]

    def install_wheel(self, wheel: Path, *, with_requirements: bool = True) -> None:
        """Install a wheel file, and by default its requirements."""
        if with_requirements:
            self.install_requirements_of(wheel)
        # Every wheel that was ever built would otherwise stay in the package cache.
        options = ["--no-cache"] if with_requirements else ["--no-cache", "--no-deps"]
        # Copies, as pip makes. The loader takes links to one file for one library.
        self.install([str(wheel)], "installing the wheel", options=options, link_mode="copy")

    def install_requirements_of(self, wheel: Path, options: Sequence[str] = ()) -> None:
        """Install what a wheel file requires, with uv's `options`."""
        requirements = _distribution(wheel).requires or []
        self.install(requirements, "installing its requirements", options=options)

    def require_installed(self, wheel: Path) -> None:
        """Raise if something has replaced a wheel that `install_wheel` installed."""
        # https://packaging.python.org/en/latest/specifications/direct-url/
        records = self.site.glob("*.dist-info/direct_url.json")
        urls = (unquote(json.loads(record.read_bytes())["url"]) for record in records)
        if not any(url.endswith(f"/{wheel.name}") for url in urls):
            raise WheelkilnError(
                f"the tests' command or requirements replaced {wheel.name}, so they did not test "
                "it. The wheel is installed for them: remove what installs the package again."
            )

    def install_pinned_wheels(self, wheels: Sequence[Path]) -> None:
        """Install wheel files, and keep later installs from replacing them."""
        for wheel in wheels:
            self.install_wheel(wheel)
            metadata = _distribution(wheel)
            self.pins.append(f"{metadata.name}==={metadata.version}")

    def make_private(self) -> None:
        """Replace small hard-linked files with copies, and make the large ones read-only.

        Call this after installing, and before the project's own commands run.
        """
        # A file that was watched may have changed, and its copy would hide that.
        self.check_shared_files()
        self._shared = self._copy_linked_files(below_bytes=SHARED_FROM_BYTES)
        for path in self._shared:
            os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & ~0o222)

    def watch(self) -> None:
        """Record the hard-linked files for `check_shared_files`, and copy none.

        This is seconds quicker than `make_private`, and is for code that has no reason to write,
        such as an import.
        """
        self._shared = self._copy_linked_files(below_bytes=0) | self._shared

    def _copy_linked_files(self, below_bytes: int) -> dict[str, Stamp]:
        """Copy the hard-linked files below this size, and return the stamps of the others."""
        ledger = self._runtime.cache.uv / "wheelkiln-stamps.json"
        with tempfile.NamedTemporaryFile(dir=self.path) as answer:
            script = [sys.executable, "-I", "-S", hard_links.__file__]
            argv = [*script, str(self.path), str(below_bytes), self.framework_headers]
            argv += [str(ledger), answer.name]
            process.run(argv, self._runtime.log, "separating the environment from the cache")
            found = json.load(answer)

        if found["altered"]:
            self._refuse_altered(found["altered"][0], "by another build")
        return dict(found["linked"])

    def check_shared_files(self) -> None:
        """Raise if a file that is shared with the package cache was changed in place.

        Root can write to a read-only file, and anyone can after a chmod.
        """
        for path, before in self._shared.items():
            try:
                now = stamp(os.lstat(path))
            except OSError:
                continue
            if now != before and now[0] == before[0]:
                self._refuse_altered(path, "during the build")

    def _refuse_altered(self, path: str, when: str) -> NoReturn:
        """Discard uv's whole cache, and raise.

        uv may share a file among packages, so removing only its package can leave it there.
        """
        cache = self._runtime.cache.uv
        discarded = cache.with_name(f"uv-{os.urandom(6).hex()}")
        # Another cell may have found the same change.
        with suppress(FileNotFoundError):
            cache.rename(discarded)
        remove_tree(discarded)
        raise WheelkilnError(
            f"{os.path.relpath(path, self.site)} was changed in place {when}, and environments "
            "share that file, so the downloaded packages are discarded. Have the build replace "
            "the file (copy, edit, rename), then run again."
        )


def _distribution(wheel: Path) -> Distribution:
    """Return a wheel's metadata. The wheel may ship an `.egg-info` folder too."""
    return next(found for found in distributions(path=[str(wheel)]) if found.read_text("WHEEL"))


def bytecode_prefix(runtime: Runtime) -> Path:
    """Return the folder for PYTHONPYCACHEPREFIX. It lasts as long as the work folder."""
    return runtime.work / "bytecode"


def keep_bytecode(runtime: Runtime, source_folder: Path, identity: str) -> None:
    """Share a folder's bytecode with every build whose folder has this `identity`.

    Compiling torch's modules takes longer than importing them. Python writes bytecode below
    PYTHONPYCACHEPREFIX, at the source's own path, so a link there leads it to the cache. It
    compiles a module again if its size or time has changed.
    """
    kept = runtime.cache.bytecode / hashlib.sha256(identity.encode()).hexdigest()[:16]
    runtime.cache.used(kept)
    link = bytecode_prefix(runtime) / source_folder.relative_to("/")
    link.parent.mkdir(parents=True, exist_ok=True)
    # If Python has written there already, this build keeps its own.
    with suppress(FileExistsError):
        link.symlink_to(kept)
