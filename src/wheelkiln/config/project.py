"""Loads a project's `[tool.wheelkiln]`, and merges its wheels with the recipes that we ship."""

import json
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args
from urllib.parse import parse_qsl, urlsplit

from wheelkiln.errors import ConfigError, closest, suggest

from .constraints import upload_limit
from .decode import as_table, child, decode, parse_toml, read_pyproject, value_at
from .schema import Config, Risk, Wheel

TABLE = "tool.wheelkiln"
PACKAGE_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?")
_ADDED_TO_RECIPE = (
    "requires",
    "nvcc-flags",
    "cxx-flags",
    "pass-env",
    "prebuilt",
    "patches",
    "needs",
    "cuda-libraries",
    "skip-checks",
)
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {f"{prefix}i": 1024 ** (power + 1) for power, prefix in enumerate("kmgt")}


class Project(NamedTuple):
    """A project's folder and its checked configuration."""

    root: Path
    config: Config
    table: dict[str, Any]
    """`[tool.wheelkiln]` as it was written."""


def load_project(root: Path) -> Project:
    """Read the configuration of the project in `root`."""
    if not (root / "pyproject.toml").is_file() and not (root / "setup.py").is_file():
        raise ConfigError(f"{root} has no pyproject.toml. Add one, with a [{TABLE}] table.")
    return _read_document(root, read_pyproject(root, "pyproject.toml"))


def read_project(root: Path, pyproject: bytes) -> Project:
    """Read a configuration from the bytes of a pyproject.toml, which may be an old commit's."""
    return _read_document(root, parse_toml(pyproject, "pyproject.toml"))


def project_of_one_wheel(
    root: Path, name: str, wheel: dict[str, Any], top: dict[str, Any]
) -> Project:
    """Return a configuration that builds one wheel on the host, whatever files `root` has.

    `top` has more keys of `[tool.wheelkiln]`. The wheel is for this machine, so it accepts whatever
    pip would.
    """
    table = top | {"runtime": "host", "accept": [*get_args(Risk)], "wheels": {name: wheel}}
    return _read_document(root, {"tool": {"wheelkiln": table}})


def _read_document(root: Path, document: dict[str, Any]) -> Project:
    tools = as_table(document.get("tool", {}), "tool")
    if "wheelkiln" not in tools:
        _refuse_misspelt_table(document, tools)
    table = as_table(tools.get("wheelkiln", {}), TABLE)

    own = dict(table)
    wheels = as_table(own.pop("wheels", {}), f"{TABLE}.wheels")
    config = decode(own, Config, TABLE)

    # A repository of images need not be a package.
    is_package = document.keys() & {"project", "build-system"} or (root / "setup.py").exists()
    own_wheel = {"source": ".", "default": bool(is_package or not config.images)}
    for name, wheel in (wheels or {project_name(root, document): own_wheel}).items():
        config.wheels[name] = read_wheel(name, wheel)

    parse_size(config.cache.max_size, f"{TABLE}.cache.max-size")
    check_url(config.torch_index, f"{TABLE}.torch-index", "WHEELKILN_TORCH_INDEX")
    _check_remote(config.cache.remote, f"{TABLE}.cache.remote")
    if remote := os.environ.get("WHEELKILN_REMOTE_CACHE"):
        _check_remote(remote, "WHEELKILN_REMOTE_CACHE")
        config.cache.remote = remote
    return Project(root, config, table)


def read_wheel(name: str, table: object) -> Wheel:
    """Check a wheel's table, and merge it over the recipe for its name or its source."""
    where = child(f"{TABLE}.wheels", name)
    if not isinstance(table, dict):
        raise ConfigError(
            f"{where} must be a table. Each wheel has its own: [{TABLE}.wheels.my-package]."
        )
    if not PACKAGE_NAME.fullmatch(name):
        raise ConfigError(f"{where}: name a wheel like a package: letters, digits, '.', '_', '-'.")
    decode(table, Wheel, where)

    recipe = _recipe_for(name, str(table.get("source", "")))
    wheel = decode(extend_table(recipe, table), Wheel, where)

    check_variables([*wheel.env, *wheel.pass_env], where)
    check_secrets(wheel.secrets, where)
    _leave_features_out(wheel, where)
    if (upload_limit(wheel, where) or wheel.build_constraints) and wheel.dockerfile:
        raise ConfigError(
            f"{where}: build-constraints and exclude-newer can't reach what a Dockerfile installs. "
            "Limit the versions in the Dockerfile."
        )
    if wheel.shards < 1 or (wheel.shards > 1 and (wheel.dockerfile or not wheel.launcher)):
        raise ConfigError(f"{where}.shards must be 1 or more, and 1 without the launcher.")
    if not wheel.dockerfile and (
        wheel.target or wheel.network or wheel.build_args or wheel.secrets
    ):
        raise ConfigError(f"{where}: target, network, build-args and secrets need a dockerfile.")
    return wheel


def extend_table(below: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    """Lay a wheel's keys over others, such as a recipe's. Tables merge, and most lists join."""
    merged = overlay(below, table) | {key: table[key] for key in table.keys() & {"matrix"}}
    joined = {key: below.get(key, []) + table[key] for key in _ADDED_TO_RECIPE if key in table}
    return merged | joined


def _recipe_for(name: str, source: str) -> dict[str, Any]:
    """Return the recipe to lay under a wheel's table, which is empty if there is none."""
    # A package in a subdirectory of an sdist is not the package that the recipe is for.
    from_index = "" if "#subdirectory=" in source else source.partition("==")[0].strip()
    for package in (name, from_index):
        recipe: dict[str, Any] = recipes().get(normalise(package), {})
        if recipe and not recipe.get("corpus"):
            return recipe
    return {}


def _leave_features_out(wheel: Wheel, where: str) -> None:
    """Add the compiler flags of each feature that `without` names."""
    wheel.without = sorted(set(wheel.without))
    for name in wheel.without:
        if name not in wheel.features or not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            fix = suggest(name, wheel.features) if wheel.features else "Describe it in features."
            raise ConfigError(f"{where}.without: {name!r} is not a feature in lower case. {fix}")
        wheel.nvcc_flags = [*wheel.nvcc_flags, *wheel.features[name]]
        wheel.cxx_flags = [*wheel.cxx_flags, *wheel.features[name]]


def check_variables(names: list[str], where: str) -> None:
    """Refuse any name that can't be an environment variable's."""
    for name in names:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ConfigError(f"{where}: {name!r} is not the name of an environment variable.")


def check_secrets(secrets: dict[str, str], where: str) -> None:
    """Refuse a `secrets` table whose values are neither variable names nor files."""
    for id, variable in secrets.items():
        if not (
            re.fullmatch(r"[\w.-]+", id) and re.fullmatch(r"[A-Za-z_]\w*|file:[^,]+", variable)
        ):
            # The message leaves the value out, since it may be the secret itself.
            raise ConfigError(f'{where}.secrets maps ids to names of variables, or to "file:PATH".')


def folder_in_project(text: str, where: str) -> str:
    """Return a folder's path from the project's root with a final slash, or "" for the root."""
    path = os.path.normpath(text)
    if os.path.isabs(path) or path.split("/")[0] == "..":
        raise ConfigError(f"{where} must be a folder in the project, not {text!r}.")
    return "" if path == "." else path + "/"


def examples_root(config: Config) -> str:
    """Return the examples' folder, in the form that `folder_in_project` gives."""
    return folder_in_project(config.examples.root, f"{TABLE}.examples.root")


def without_our_table(pyproject: bytes) -> bytes:
    """Return a pyproject.toml's content without `[tool.wheelkiln]`, for hashing.

    Otherwise, adding a Python to the matrix would outdate the wheels of all the other Pythons.
    """
    with suppress(ConfigError, AttributeError):
        document = parse_toml(pyproject, "pyproject.toml")
        document.setdefault("tool", {}).pop("wheelkiln", None)
        return json.dumps(document, default=str).encode()
    return pyproject


@cache
def recipes() -> dict[str, Any]:
    """Return the tables that we ship for known packages, by name."""
    path = Path(__file__).with_name("recipes.toml")
    return parse_toml(path.read_bytes(), path)


def corpus_table(name: str) -> dict[str, Any]:
    """Return the wheel's table for a package of the corpus, or an empty one for any other name."""
    table = dict(recipes().get(normalise(name), {}))
    return table if table.pop("corpus", False) else {}


def normalise(name: str) -> str:
    """Return a package's name as indexes compare it (PEP 503)."""
    return re.sub(r"[-_.]+", "-", name).lower()


def project_name(folder: Path, document: dict[str, Any]) -> str:
    """Return the name that a pyproject.toml declares, or else one made from the folder's name."""
    name = str(value_at(document, "project.name") or folder.name)
    return re.sub(r"[^A-Za-z0-9._]+", "-", name).strip("-._") or "project"


def overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Merge two tables at every depth. Where both have a value, `above` wins."""
    merged = below | above
    for key in below.keys() & above.keys():
        if isinstance(below[key], dict) and isinstance(above[key], dict):
            merged[key] = overlay(below[key], above[key])
    return merged


def parse_size(text: str, where: str) -> int:
    """Return the bytes in a size such as "500MB" or "10GiB"."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?((?:[kmgt]i?)?)b?", text.strip().lower())
    if not match:
        raise ConfigError(f"{where}: {text!r} is not a size. Write it like '500MB' or '10GiB'.")
    return int(float(match[1]) * _UNITS[match[2]])


def _refuse_misspelt_table(document: dict[str, Any], tools: dict[str, Any]) -> None:
    plural = document.get("tools")
    misplaced = "wheelkiln" in document or (isinstance(plural, dict) and "wheelkiln" in plural)
    near = [t for t in tools if t.lower().startswith("wheel") and closest(t, ["wheelkiln"])]
    if misplaced or any(len(name) > len("wheel") for name in near):
        raise ConfigError(f"pyproject.toml has a table much like [{TABLE}]. Spell it exactly so.")


def _check_remote(url: str, where: str) -> None:
    """Refuse a shared cache's URL unless it is an HTTP server's or an S3 bucket's."""
    if not url.startswith("s3://"):
        check_url(url, where, "WHEELKILN_REMOTE_TOKEN")
        return
    bucket, _, query = url.partition("?")
    options = dict(parse_qsl(query, keep_blank_values=True))
    is_valid = (
        re.fullmatch(r"s3://[a-z0-9][a-z0-9._-]+(?:/[^\s#]*)?", bucket)
        and options.keys() <= {"region", "endpoint"}
        and re.fullmatch(r"[\w-]*", options.get("region", ""), re.ASCII)
    )
    if not is_valid:
        # The message leaves the URL out, since someone may have put a key into it.
        raise ConfigError(
            f"{where} must be like 's3://bucket/folder', to which '?region=REGION&endpoint=URL' "
            "may be added. Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    check_url(options.get("endpoint", ""), f"the endpoint in {where}", "AWS_SECRET_ACCESS_KEY")


def check_url(url: str, where: str, secret_variable: str) -> None:
    """Refuse a malformed URL, or one with credentials, which belong in `secret_variable`."""
    if re.search(r"://[^/]*@", url):
        raise ConfigError(
            f"{where} holds credentials, and is stored in files. Use {secret_variable}."
        )
    if url and not url.startswith(("http://", "https://")):
        raise ConfigError(f"{where} must start with https:// or http://, not {url!r}.")
    try:
        is_valid = not url or (urlsplit(url).hostname and urlsplit(url).port != 0)
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", url):
        raise ConfigError(f"{where}: {url!r} is not a URL. Check its host, port and spaces.")
