"""Which examples a change selects, and why."""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelkiln.config.decode import child
from wheelkiln.config.project import TABLE, Project, examples_root
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config
from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.matrix.places import Place
from wheelkiln.model.plan import Job, Plan, Skipped
from wheelkiln.repo.change import Change
from wheelkiln.repo.git import ignored

SCRIPT = "test_ci.sh"
_WHERE = f"{TABLE}.examples"


class Example(NamedTuple):
    name: str
    folder: str
    """From the project's root."""
    settings: ScriptSettings
    place: Place


def why_no_root(project: Project) -> str | None:
    root = examples_root(project.config)
    if (project.root / root).is_dir():
        return None
    return f"there is no folder {root} in the project. Set {_WHERE}.root to the examples' folder."


def find_examples(project: Project) -> list[str]:
    """The outermost folders below the root that hold the script."""
    root = examples_root(project.config)
    names = [] if why_no_root(project) else sorted(_walk(str(project.root / root), ""))
    hidden = ignored(project.root, [f"{root}{name}/{SCRIPT}" for name in names]) if names else set()
    return [name for name in names if f"{root}{name}/{SCRIPT}" not in hidden]


def plan_examples(
    plan: Plan,
    project: Project,
    request: Request,
    change: Change,
    names: list[str],
    place: Place,
    ext_reason: str | None,
) -> dict[str, Example]:
    """Add example jobs to the plan, and give each one's example by its id."""
    config, root = project.config, examples_root(project.config)
    settings = {name: _settings(config, name) for name in [*names, *config.examples.overrides]}
    if "examples" in project.table and (problem := why_no_root(project)):
        plan.warnings.append(problem)
    for name in config.examples.overrides:
        if name not in names:
            key = child(f"{_WHERE}.overrides", name)
            plan.warnings.append(f"{key} has no effect: {_no_such_example(name, names)}")
    if request.names:
        reasons = {_named(asked, root, names): "asked for" for asked in request.names}
    elif reason := ext_reason or change.touches(config.examples.watch):
        reasons = dict.fromkeys(names, reason)
    else:
        reasons = _select(plan, project, change, names)
    examples = {}
    for name in sorted(reasons):
        if withheld := change.withholds(settings[name].gpus):
            plan.skipped.append(Skipped("example", name, withheld))
            continue
        id = _id(name)
        examples[id] = Example(name, root + name, settings[name], place)
        needs = ["ext"] if config.ext else []
        job = Job(id, "example", name, place.cell_json(), needs, reasons[name])
        plan.add_script(job, settings[name].gpus, settings[name].longest)
    return examples


def _select(plan: Plan, project: Project, change: Change, names: list[str]) -> dict[str, str]:
    root, known = examples_root(project.config), set(names)
    below: dict[str, list[str]] = {}
    for name in names:
        for folder in _parents(name):
            below.setdefault(folder, []).append(name)
    # One path for each folder will do.
    paths = {
        path[len(root) :].rpartition("/")[0]: path.rstrip("/")
        for path in reversed(change.paths)
        if path.startswith(root)
    }
    own: dict[str, str] = {}
    from_above: dict[str, str] = {}
    for folder, path in sorted(paths.items()):
        if example := next((f for f in (folder, *_parents(folder)) if f in known), None):
            own.setdefault(example, f"{path} changed")
        elif folder in below:
            from_above |= dict.fromkeys(below[folder], f"{path} changed")
        elif folder and (project.root / root / folder).is_dir():
            plan.skipped.append(Skipped("example", folder, f"has no {SCRIPT}"))
    edited = {name: why for name in names if (why := _why_edited(change, name))}
    return edited | from_above | own


def _why_edited(change: Change, name: str) -> str | None:
    def decisive(config: Config) -> object:
        table = config.examples
        where = table.cell is not None or table.image
        runtime = (config.runtime, config.image, config.container_args) if where else None
        return examples_root(config), table.cell, table.image, runtime, _settings(config, name)

    return change.edits(decisive)


def _parents(path: str) -> Iterator[str]:
    """Up to the root, which is the empty path."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def _walk(top: str, below: str) -> Iterator[str]:
    with os.scandir(os.path.join(top, below)) as entries:
        folders = [entry for entry in entries if entry.is_dir() and entry.name != ".git"]
    for folder in folders:
        if os.path.isfile(os.path.join(folder.path, SCRIPT)):
            yield below + folder.name
        elif not folder.is_symlink() and not os.path.exists(f"{folder.path}/pyvenv.cfg"):
            yield from _walk(top, f"{below}{folder.name}/")


def _settings(config: Config, name: str) -> ScriptSettings:
    settings = ScriptSettings().overlaid(config.examples, _WHERE)
    if override := config.examples.overrides.get(name):
        return settings.overlaid(override, child(f"{_WHERE}.overrides", name))
    return settings


def _named(asked: str, root: str, names: list[str]) -> str:
    """A shell completes the path from the project's root, so that is taken too."""
    path = os.path.normpath(asked)
    for name in (path, path.removeprefix(root)):
        if name in names:
            return name
    raise ConfigError(_no_such_example(asked, names))


def _no_such_example(name: str, names: list[str]) -> str:
    fix = suggest(name, names) if names else f"No folder below {_WHERE}.root holds a {SCRIPT}."
    return f"no example is named {name!r}. {fix}"


def _id(name: str) -> str:
    """Safe as a file name and as a word in a shell, whatever the folder is called."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
    return "-".join(filter(None, ["example", readable, digest]))
