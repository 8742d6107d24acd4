"""Reads the user's active environment, and installs a wheel into it."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from wheelkiln.environments.cell import (
    installed_distributions,
    requirements_that_apply,
)
from wheelkiln.environments.installation import Installation, describe
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import InstalledFramework
from wheelkiln.runtime.host import Host
from wheelkiln.system.process import CommandFailed
from wheelkiln.wheels.filenames import read_metadata


class UserEnvironment:
    """The Python that `--python` names, or else the one that the user's shell would start."""

    def __init__(self, host: Host, python: str | None) -> None:
        self._host = host
        self.installation: Installation = describe(host, _find_python(python))
        minor = ".".join(self.installation.version.split(".")[:2])
        is_free_threaded = f"{minor.replace('.', '')}t" in (self.installation.abi or "")
        self.python = f"{minor}t" if is_free_threaded else minor
        """Its version, as a matrix spells it."""

    def frameworks(self) -> list[InstalledFramework]:
        """Return the frameworks that it has."""
        found = self.installation.frameworks
        return [FRAMEWORKS[name].read_installed(package) for name, package in found.items()]

    def check_writable(self) -> None:
        """Raise an error now, and not after the build, if nothing can be installed here."""
        try:
            self._uv_install("--dry-run", "--requirements", os.devnull)
        except CommandFailed as failure:
            raise ConfigError(f"{failure}\nActivate a virtual environment.") from None
        sites = self.installation.sites
        if not any(os.access(site, os.W_OK) for site in sites):
            raise ConfigError(
                f"{self.installation.prefix} can't be written to. Activate an environment of your "
                "own, or leave --install out."
            )

    def install(self, wheel: Path) -> None:
        """Install a wheel, without its requirements."""
        self._uv_install("--reinstall", "--no-deps", "--no-cache", "--", str(wheel))

    def unmet_requirements(self, wheel: Path) -> list[str]:
        """Return the wheel's requirements that are missing here, or have another version."""
        installed = installed_distributions(self.installation.sites)
        required = parse_email(read_metadata(wheel))[0].get("requires_dist", [])
        unmet = []
        for requirement in requirements_that_apply(required, self.python, ""):
            found = installed.get(canonicalize_name(requirement.name))
            if not (found and requirement.specifier.contains(found.version, prereleases=True)):
                requirement.marker = None
                unmet.append(str(requirement))
        return unmet

    def install_command(self, *arguments: str) -> str:
        """Return the command with which the user installs into this environment."""
        python = self.installation.executable
        if self.installation.has_pip:
            return shlex.join([python, "-m", "pip", "install", *arguments])
        return shlex.join(["uv", "pip", "install", "--python", python, *arguments])

    def _uv_install(self, *arguments: str) -> None:
        python = self.installation.executable
        argv = [self._host.uv, "pip", "install", "--no-index", "--python", python, *arguments]
        self._host.run(argv, f"installing into {self.installation.prefix}")


def _find_python(named: str | None) -> str:
    if named:
        path = os.path.join(named, "bin/python") if os.path.isdir(named) else named
        if not (found := shutil.which(path)):
            raise ConfigError(f"--python: {named!r} is neither a Python nor an environment.")
        return os.path.abspath(found)
    if folder := os.environ.get("VIRTUAL_ENV"):
        if not os.path.exists(f"{folder}/bin/python"):
            raise WheelkilnError(f"VIRTUAL_ENV is {folder}, which has no Python. Unset it.")
        return os.path.abspath(f"{folder}/bin/python")
    found = shutil.which("python") or shutil.which("python3")
    return os.path.abspath(found) if found else sys.executable
