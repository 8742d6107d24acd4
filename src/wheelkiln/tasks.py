"""The invoke tasks. Put `from wheelkiln.tasks import *` in `tasks.py`."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task, task

from wheelkiln.cli.errors import handled_errors
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.system.console import print_json, print_text
from wheelkiln.system.units import one_line, size

__all__ = ["cache", "doctor", "index", "init", "plan", "publish", "shell", "upgrade"]

# Every task turns automatic short flags off: they would shadow invoke's own -d and -f.


@task(
    help={
        "base": "compare with the merge base of this ref and HEAD",
        "all": "select every job",
        "json": "print JSON and nothing else",
        "github": "write the jobs to GITHUB_OUTPUT, as a matrix",
        "set": "INPUT=VALUE; repeats",
    },
    iterable=["set"],
    auto_shortflags=False,
)
def plan(
    c: Context,
    base: str | None = None,
    all: bool = False,
    json: bool = False,
    github: bool = False,
    set: list[str] | None = None,
) -> None:
    """Show which jobs this change selects, and why."""
    from wheelkiln.report.text import format_plan
    from wheelkiln.run import pipeline

    # The modules live until exit. Without this, the garbage collector scans them again and again,
    # which takes longer than planning a small project.
    gc.freeze()
    with handled_errors():
        outputs = os.environ.get("GITHUB_OUTPUT", "")
        if github and not outputs:
            raise ConfigError("--github writes to the file that GITHUB_OUTPUT names. Set it.")
        if github:
            from wheelkiln.report.github import write_outputs

            result, values = pipeline.plan_for_github(_root(c), base, all, set or ())
            if not c.config.run.dry:
                write_outputs(outputs, values)
        else:
            result = pipeline.plan_change(_root(c), base, all, set or ())
        for warning in result.warnings:
            print_text(f"warning: {one_line(warning)}", sys.stderr)
        if json:
            print_json(result.to_json())
        else:
            print_text(format_plan(result))


@task(
    help={
        "base": "compare the version with that at the merge base of this ref and HEAD",
        "force": "publish though the version is unchanged; every check still runs",
        "dry_run": "run every check and save the bundle, but send nothing",
        "resume": "send what the targets lack of this bundle",
        "nightly": "publish the wheels of `nox -s wheels -- --nightly`",
    },
    auto_shortflags=False,
)
def publish(
    c: Context,
    base: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    resume: str | None = None,
    nightly: bool = False,
) -> None:
    """Upload the wheelhouse and an sdist, if the version has changed."""
    from wheelkiln.config.request import ReleaseOptions, Request
    from wheelkiln.run import pipeline

    with handled_errors():
        if resume == "":
            raise ConfigError("--resume needs a bundle: a folder in .wheelkiln/releases/.")
        options = ReleaseOptions(
            force=force,
            dry_run=dry_run or c.config.run.dry,
            resume=resume and os.path.abspath(resume),
        )
        request = Request(base=base, nightly=nightly, release=options)
        succeeded = pipeline.run("publish", _root(c), request).succeeded
    if not succeeded:
        raise Exit(code=1)


@task(
    help={
        "output": "the index's folder, new or not; by default wheelhouse/index",
        "base_url": "where the wheels are served, if not from the index; may hold {version}",
        "bundle": "list this release bundle's wheels, in place of the wheelhouse's",
    },
    auto_shortflags=False,
)
def index(
    c: Context, output: str | None = None, base_url: str | None = None, bundle: str | None = None
) -> None:
    """Write a static package index, or add to one."""
    from wheelkiln.jobs.publish.static_index.folder import update_index
    from wheelkiln.run import pipeline

    if c.config.run.dry:
        print("--dry: nothing is written")
        return
    with handled_errors():
        project = pipeline.open_project(_root(c))
        folder = Path(output) if output else _root(c) / "wheelhouse/index"
        print_text(update_index(project, folder, base_url, Path(bundle) if bundle else None))


@task(
    help={
        "ci": "github, github-one-runner, gitlab or none",
        "source": "where CI installs wheelkiln from",
        "update": "renew the workflow's files",
    },
    auto_shortflags=False,
)
def init(c: Context, ci: str | None = None, source: str = "", update: bool = False) -> None:
    """Add the table, the sessions and a workflow, where they are missing."""
    from wheelkiln.cli.init.command import initialise

    with handled_errors():
        print_text(initialise(_root(c), ci, source, update=update, dry=c.config.run.dry))


@task(help={"check": "only report what is new"}, auto_shortflags=False)
def upgrade(c: Context, check: bool = False) -> None:
    """Add torch's new releases to the matrix."""
    from wheelkiln.cli.upgrade import upgrade as upgrade_table

    with handled_errors():
        print_text(upgrade_table(_root(c), check=check or c.config.run.dry))


@task(auto_shortflags=False)
def doctor(c: Context) -> None:
    """Check that this machine can build this project's wheels."""
    from wheelkiln.cli.doctor import examine

    with handled_errors():
        findings = examine(_root(c))
        for finding in findings:
            print_text(f"{finding.level:8} {finding.topic:10} {finding.text}")
    if any(finding.level == "problem" for finding in findings):
        raise Exit(code=1)


@task(
    help={
        "prune": "shrink the cache to its limit",
        "max_size": "the limit for --prune, in place of cache.max-size",
        "clear": "remove everything, toolchains and torch too",
    },
    auto_shortflags=False,
)
def cache(
    c: Context, prune: bool = False, max_size: str | None = None, clear: bool = False
) -> None:
    """Show the cache's size, or shrink it."""
    from wheelkiln.config.project import load_project, parse_size
    from wheelkiln.system.cache_dir import SECTIONS, Cache

    with handled_errors():
        folder = Cache()
        if max_size and not prune:
            raise ConfigError("--max-size is the limit for --prune. Give both.")

        sizes = folder.sizes()
        if (prune or clear) and c.config.run.dry:
            print("--dry: nothing is removed")
        elif prune or clear:
            if clear:
                folder.clear()
            else:
                limit = max_size or load_project(_root(c)).config.cache.max_size
                folder.prune(parse_size(limit, "--max-size"))
            before, sizes = sum(sizes.values()), folder.sizes()
            print(f"freed {size(max(0, before - sum(sizes.values())))}")

        print_text(str(folder.root))
        for name, count in sizes.items():
            print(f"  {name:13}{size(count):>9}  {SECTIONS[name]}")


@task(
    help={
        "name": "the wheel; by default the first",
        "python": "the cell's Python; by default the first, as for the other axes",
        "runtime": "auto, container or host",
        "image": "the image that a container starts from",
        "command": "run this, and exit with its status",
        "failed": "the id of a failed wheel job, to open the shell in what its build left",
    },
    auto_shortflags=False,
)
def shell(
    c: Context,
    name: str | None = None,
    python: str | None = None,
    torch: str | None = None,
    tensorflow: str | None = None,
    jax: str | None = None,
    cuda: str | None = None,
    runtime: str | None = None,
    image: str | None = None,
    command: str | None = None,
    failed: str | None = None,
) -> None:
    """Open a shell in a cell, with its framework, compilers and build requirements."""
    from wheelkiln.cli.shell import open_failed_build, open_shell
    from wheelkiln.config.request import Request
    from wheelkiln.config.schema import RUNTIMES

    with handled_errors():
        if runtime not in (None, *RUNTIMES):
            raise ConfigError(f"--runtime can't be {runtime!r}. {suggest(str(runtime), RUNTIMES)}")
        if c.config.run.dry:
            print("--dry: no shell is opened")
            return
        flags = {
            "python": python,
            "torch": torch,
            "tensorflow": tensorflow,
            "jax": jax,
            "cuda": cuda,
        }
        axes = {axis: [value] for axis, value in flags.items() if value}
        request = Request(names=[name] if name else [], axes=axes, runtime=runtime, image=image)
        if failed:
            status = open_failed_build(_root(c), failed, command)
        else:
            status = open_shell(_root(c), request, command)
    if status:
        raise Exit(code=status)


def renamed_task(name: str, new_name: str) -> "Task[Any]":
    """Return one of these tasks under another name, for a tasks.py that has its own `name`."""
    if name not in __all__:
        raise Exit(f"error: wheelkiln has no task {name!r}. {suggest(name, __all__)}", 2)
    original = globals()[name]
    return Task(
        original.body,
        name=new_name,
        help=original.help,
        iterable=original.iterable,
        auto_shortflags=False,
    )


def _root(c: Context) -> Path:
    """Return the folder of the user's tasks. invoke finds it from a subfolder, but stays there."""
    module = sys.modules.get(c.config.tasks.collection_name)
    file = Path(getattr(module, "__file__", None) or "tasks.py").resolve()
    return file.parents[1] if file.name == "__init__.py" else file.parent
