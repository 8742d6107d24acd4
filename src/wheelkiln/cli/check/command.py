"""The `check` command."""

import os
import tempfile
import textwrap
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.device_code import LOOSE_SUFFIXES
from wheelkiln.accelerators.cuda.home import CudaHome
from wheelkiln.accelerators.cuda.toolkit import find_toolkit, installed_toolkits
from wheelkiln.cli.build.environment import UserEnvironment
from wheelkiln.config.project import project_of_one_wheel
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Wheel
from wheelkiln.config.sources import Folder
from wheelkiln.environments.cell import can_be_copied
from wheelkiln.errors import ConfigError, DiskFull, WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext, open_run_context
from wheelkiln.launcher.api import Arch
from wheelkiln.matrix.cells import cell_title, read_matrix, version_axes
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import Cell
from wheelkiln.model.plan import Job
from wheelkiln.report.terminal import Terminal
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.host import Host
from wheelkiln.sources.file_copies import is_package
from wheelkiln.steps.check import CHECKS, LEFT_OUT, check, require_known_checks
from wheelkiln.steps.checks.base import Subject
from wheelkiln.steps.checks.device import runs_on
from wheelkiln.steps.checks.installed import needs_driver
from wheelkiln.steps.checks.packages import packages_to_import
from wheelkiln.steps.toolchain import Toolchain
from wheelkiln.system.console import print_json, print_text
from wheelkiln.system.formats import to_json
from wheelkiln.system.log import Log, redact
from wheelkiln.toolchain.gcc import GccLimits, find_gcc
from wheelkiln.toolchain.python import find_python
from wheelkiln.wheels.binaries import UnpackedWheel
from wheelkiln.wheels.filenames import identify, read_metadata
from wheelkiln.wheels.manifest import RunsOn
from wheelkiln.wheels.merged import cuda_choice, held_build
from wheelkiln.wheels.runs_on import describe
from wheelkiln.wheels.wheelfile import open_wheel

from .cell import choose_cell
from .driver import DRIVER_CHECK, check_driver

# The toolkit that lends its cuobjdump, and the headers for a stub of the driver.
_TOOLS_CUDA = "13.0"
_ALL_CHECKS = (*CHECKS, DRIVER_CHECK)


def check_wheels(arguments: Namespace) -> int:
    """Check each wheel, print what was found, and return the exit status."""
    paths = list(map(_read_path, arguments.wheels))
    axes = {axis: [value] for axis in version_axes() if (value := getattr(arguments, axis))}
    flags = read_matrix({}, "the flags", axes)[0].values
    if len(flags.keys() & FRAMEWORKS) > 1:
        raise ConfigError("a wheel is checked beside one framework. Name only one.")
    archs = cuda.read_archs(arguments.archs, "--archs") if arguments.archs else []
    require_known_checks(arguments.skip, "--skip", _ALL_CHECKS)
    table = Wheel(test_command=arguments.test_command, test_requires=arguments.test_requires)
    names = [name for name in _ALL_CHECKS if name not in arguments.skip]

    reports, terminal = [], Terminal(stderr=True)
    project = project_of_one_wheel(Path.cwd(), "checked", {}, {})
    with open_run_context(project, Request(), terminal) as run_context:
        for path in paths:
            reports.append(_check_one(run_context, path, flags, archs, table, names))
            if not arguments.json:
                print_text(_describe(reports[-1]))
    if arguments.json:
        print_json({"schema": 1, "wheels": reports})
    return 1 if any(report["status"] == "failed" for report in reports) else 0


def _read_path(text: str) -> Path:
    path = Path(os.path.abspath(text))
    if not path.is_file():
        raise ConfigError(f"{text} is no file. Name a wheel; `pip download --no-deps` fetches one.")
    if path.suffix != ".whl" or not identify(path.name):
        raise ConfigError(
            f"{path.name} is not named like a wheel, so no installer takes it. A wheel's name is "
            "like ops-1.0-cp312-cp312-linux_x86_64.whl."
        )
    return path


def _check_one(
    run_context: RunContext,
    path: Path,
    flags: dict[str, str],
    archs: list[Arch],
    table: Wheel,
    names: list[str],
) -> dict[str, Any]:
    """Return the report on one wheel. Its log is kept only if it failed."""
    report: dict[str, Any] = {"file": path.name, "status": "failed", "cell": {}, "checks": {}}
    with tempfile.NamedTemporaryFile(
        prefix="wheelkiln-check-", suffix=".log", delete=False
    ) as file:
        log = Path(file.name)
    job = Job(path.name, "check", path.name, cell={}, needs=[], reason="", title=path.name)
    job_context = JobContext(job, Log(log), run_context.terminal)
    try:
        with run_context.runtimes.open(None, job_context) as runtime:
            subject = _subject(run_context, path, flags, archs, table, runtime)
            cell = report["cell"] = subject.target.cell.to_json()
            run_context.terminal.say(f"checking {cell_title(path.name, cell)}")
            checked = check(subject, job_context, names, stops=False)
            where = runs_on(subject)
            if DRIVER_CHECK in names:
                checked.findings[DRIVER_CHECK] = check_driver(subject, where)
    except DiskFull:
        raise
    except WheelkilnError as error:
        return report | {"error": redact(str(error)), "log": str(log)}

    if subject.framework:
        cell[subject.framework.name] = checked.framework_version or ""
    report["runs_on"] = to_json(where)
    for name in _ALL_CHECKS:
        finding = checked.findings.get(name, LEFT_OUT)
        report["checks"][name] = {"status": finding.status, "detail": redact(finding.detail)}
    if "failed" in checked.statuses.values():
        return report | {"log": str(log)}
    log.unlink()
    return report | {"status": "passed"}


def _subject(
    run_context: RunContext,
    path: Path,
    flags: dict[str, str],
    archs: list[Arch],
    table: Wheel,
    runtime: Runtime,
) -> Subject:
    """Unpack a wheel, and find what its checks need."""
    assert isinstance(runtime, Host)
    read_metadata(path)  # refuses a file that is no wheel
    wheel = open_wheel(path, runtime.work / "contents")
    active = UserEnvironment(runtime, None)
    cell, is_active = choose_cell(wheel, flags, active, runtime)

    # The wheel may be a stranger's, so its test command gets no credentials of the index.
    options = replace(run_context.step_options(), is_own_source=False)
    sites = active.installation.sites
    if is_active and cell.framework and can_be_copied(cell.framework.name, sites):
        options = replace(options, framework_sites=sites)

    source, here = None, Path.cwd()
    tops = [name.partition(".")[0] for name in packages_to_import(wheel)]
    holds_source = is_package(here) or any(
        (here / t).is_dir() or (here / f"{t}.py").exists() for t in tops
    )
    if table.test_command and holds_source:
        # The tests run in a copy, from which the package's source can be taken out.
        source = run_context.stage(run_context.sources.of_project(["**"], needs_all=False), runtime)

    target = WheelTarget(wheel.name.project, table, Folder(here), cell, archs, False, None)
    tools, held = _find_tools(wheel, cell, archs, runtime), held_build(wheel, cell)
    variables = {} if held is wheel else cuda_choice(path.name, cell)
    return Subject(held, target, tools, options, source, variables)


def _find_tools(wheel: UnpackedWheel, cell: Cell, archs: list[Arch], runtime: Runtime) -> Toolchain:
    """Return the Python and, only if the checks need them, cuobjdump and a stub of the driver."""
    toolchain = Toolchain(runtime, cell, find_python(runtime, cell.python))
    has_kernels = any(binary.has_device_code for binary in wheel.binaries)
    has_kernels |= any(file.suffix in LOOSE_SUFFIXES for file in wheel.contents.rglob("*"))
    links_driver = needs_driver(wheel.binaries)
    if not (cell.cuda or archs or has_kernels or links_driver):
        return toolchain

    gcc = find_gcc(runtime, runtime.env, GccLimits(0, None, "")) if links_driver else None
    toolkit = find_toolkit(runtime, _TOOLS_CUDA, {}, installed_toolkits(runtime, os.environ))
    home = CudaHome(runtime, toolkit, runtime.work / "cuda", gcc.cc if gcc else "cc")
    return toolchain._replace(cuda_home=home)


def _describe(report: dict[str, Any]) -> str:
    """Return a wheel's report as lines for people."""
    lines = [f"{cell_title(report['file'], report['cell'])}: {report['status']}"]
    for name, found in report["checks"].items():
        first, _, rest = found["detail"].partition("\n")
        lines += [
            f"  {found['status']:8} {name:13} {first}".rstrip(),
            textwrap.indent(rest, " " * 25),
        ]
    if where := describe(msgspec.convert(report.get("runs_on", {}), RunsOn)):
        lines.append(f"  It runs on {where}")
    lines.append(textwrap.indent(report.get("error", ""), "  "))
    if "log" in report:
        lines.append(f"  The log is {report['log']}")
    return "\n".join(filter(None, lines))
