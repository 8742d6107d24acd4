"""The last step: checks a wheel, whoever built it. docs/wheels.md describes each check."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.utils import canonicalize_name

from wheelkiln.environments.cell import environment_step
from wheelkiln.errors import ConfigError, DiskFull, WheelkilnError, suggest
from wheelkiln.sources.build_system import package_of
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.toolchain.venv import Environment
from wheelkiln.wheels.filenames import WheelName, read_requirements

from .base import Progress, SourceCopy
from .checks import abi, device, files, imports, installed
from .checks.base import Finding, Subject, failed, failed_check

FILE_CHECKS: dict[str, Callable[[Subject], Finding]] = {
    "code": files.check_code,
    "names": files.check_names,
    "files": files.check_named_files,
    "libraries": files.check_libraries,
    "rpath": files.check_search_paths,
    "tags": files.check_tags,
    "abi": abi.check_stable_abis,
    "archs": device.check_archs,
    "kernels": device.check_kernels,
    "twine": files.check_metadata,
}
INSTALLED_CHECKS: dict[str, Callable[[Subject, Environment], Finding]] = {
    "install": installed.check_install,
    "auditwheel": installed.check_platform_tag,
    "symbols": installed.check_symbols,
    "import": imports.check_import,
    "modules": imports.check_modules,
    "test-command": installed.check_test_command,
}
CHECKS = (*FILE_CHECKS, *INSTALLED_CHECKS)
"""The name of every check, in the order in which they run."""

LEFT_OUT = Finding("skipped", "it was left out")


class CheckedWheel(NamedTuple):
    """What the checks found, by their names."""

    findings: dict[str, Finding]
    framework_version: str | None
    """The exact version that the wheel was installed beside."""

    @property
    def statuses(self) -> dict[str, str]:
        """Each check's status, as the manifest has them."""
        return {name: finding.status for name, finding in self.findings.items()}


def check(
    subject: Subject, progress: Progress, names: Collection[str] = CHECKS, *, stops: bool = True
) -> CheckedWheel:
    """Run the named checks. With `stops`, the first failure is raised and not returned."""
    findings: dict[str, Finding] = {}
    skipped = subject.target.wheel.skip_checks
    left_out = [name for name in CHECKS if name in skipped or name not in names]
    table = msgspec.structs.replace(subject.target.wheel, skip_checks=left_out)
    subject = subject._replace(target=subject.target._replace(wheel=table))

    def run(name: str, function: Callable[[], Finding]) -> Finding:
        finding = LEFT_OUT if name in left_out else _catching(function)
        if name in names:
            findings[name] = finding
        if stops and finding.status == "failed":
            raise failed_check(name, f"{finding.detail}\n{finding.advice}".strip())
        return finding

    progress.enter("checking")
    for name, check_files in FILE_CHECKS.items():
        run(name, partial(check_files, subject))

    with _new_environment(subject, progress) as environment:
        for name, check_installed in INSTALLED_CHECKS.items():
            is_test = name == "test-command"
            if is_test and subject.target.wheel.test_command:
                progress.enter("running test-command")
            with _out_of_reach(None if is_test else subject.source):
                finding = run(name, partial(check_installed, subject, environment))
            if name == "install":
                if finding.status != "passed":
                    # The later checks need the wheel itself.
                    environment.install_wheel(subject.wheel.path, with_requirements=False)
                environment.watch()

    for warning in dict.fromkeys(filter(None, (found.warning for found in findings.values()))):
        progress.warn(warning)
    if skipped:
        progress.warn(f"skip-checks leaves out: {', '.join(skipped)}")
    framework = subject.framework
    return CheckedWheel(findings, environment.version_of(framework.name) if framework else None)


def require_known_checks(names: Iterable[str], where: str, known: Sequence[str] = CHECKS) -> None:
    """Refuse a name that is no check's."""
    for name in names:
        if name not in known:
            raise ConfigError(f"{where}: no check is named {name!r}. {suggest(name, known)}")


def _catching(function: Callable[[], Finding]) -> Finding:
    """Run a check, and take an error of one of its commands for its failure."""
    try:
        return function()
    except DiskFull:
        raise
    except WheelkilnError as error:
        return failed(str(error))


@contextmanager
def _new_environment(subject: Subject, progress: Progress) -> Iterator[Environment]:
    """Yield an environment with the framework and the needed wheels, in place of the build's."""
    toolchain, options = subject.toolchain, subject.options
    with ThreadPoolExecutor(max_workers=1) as background:
        if (old := toolchain.environment_folder).exists():
            # Removing thousands of files can wait on the disk for seconds, so the checks go on.
            background.submit(remove_tree, old.rename(old.with_suffix(".removed")))
        else:
            progress.enter(environment_step(toolchain.cell))

        environment = toolchain.new_environment(options)
        more = subject.target.wheel.test_requires
        environment.install_pinned_wheels(
            asked_for(options.needed_wheels, subject.wheel.path, more)
        )
        progress.enter("checking")
        try:
            yield environment
        finally:
            environment.check_shared_files()


@contextmanager
def _out_of_reach(source: SourceCopy | None) -> Iterator[None]:
    """Move the source away, so that a wheel which reads a file of its build fails."""
    if not source:
        yield
        return
    hidden = source.root.rename(source.root.with_suffix(".hidden"))
    try:
        yield
    finally:
        hidden.rename(source.root)


def asked_for(needed: Sequence[Path], wheel: Path, more: Iterable[str]) -> list[Path]:
    """Return those of the needed wheels that a wheel or `more` requires, directly or not.

    The others served only its build, and its users won't have them.
    """
    names = {*_required_by(wheel), *map(package_of, more)}
    chosen: list[Path] = []
    for other in reversed(needed):
        if canonicalize_name(WheelName.of(other).project) in names:
            names.update(_required_by(other))
            chosen.insert(0, other)
    return chosen


def _required_by(wheel: Path) -> set[str]:
    return {canonicalize_name(requirement.name) for requirement in read_requirements(wheel)}
