"""Parses the options that follow `nox -s SESSION --`."""

import argparse
from collections.abc import Iterable
from typing import Any, NoReturn

from wheelkiln.config.request import Distribution, Request, RunOptions
from wheelkiln.config.schema import RUNTIMES
from wheelkiln.config.scripts import parse_duration
from wheelkiln.config.ticket import read_ticket
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.matrix.cells import version_axes
from wheelkiln.model.plan import SPLIT_PLATFORMS

from .commands import SESSIONS


class SessionParser(argparse.ArgumentParser):
    """A parser that raises `ConfigError` where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See `{self.prog} --help`.")

    def read(self, arguments: list[str]) -> Request:
        """Return the request that these arguments make."""
        parsed, unknown = self.parse_known_intermixed_args(arguments)
        if unknown:
            flag = unknown[0].partition("=")[0]
            raise ConfigError(
                f"{flag} is not an option. {suggest(flag, self._option_string_actions)}"
            )
        return _make_request(vars(parsed))


def session_parser(session: str) -> SessionParser:
    """Return the parser of one session's options."""
    replacing = {
        "action": "append",
        "default": [],
        "help": "repeats, and replaces the configured list",
    }
    options: dict[str, dict[str, Any]] = {
        "names": {"nargs": "*", "metavar": "NAME", "help": "only these"},
        **dict.fromkeys((*version_axes(), "archs"), replacing),
        "runtime": {"choices": RUNTIMES},
        "image": {"help": "the image that a container starts from"},
        "source": {"help": 'a folder, an sdist, "name==version" or "git+URL@ref"'},
        "nightly": _switch("give the project's own wheels a version from the commit's date"),
        "verify-cache": _switch("compile every hit again, and compare the bytes"),
        "jobs": {"type": parse_cores, "metavar": "N", "help": "compile on at most N cores"},
        "base": {"metavar": "REF", "help": "compare with the merge base of this ref and HEAD"},
        "all": _switch("select everything"),
        "job": {
            "action": "extend",
            "type": lambda ids: ids.split(","),
            "default": [],
            "metavar": "ID[,ID...]",
            "help": "run these jobs, and those that they need",
        },
        "push": {
            "action": argparse.BooleanOptionalAction,
            "help": "push images; the default in CI on the main branch",
        },
        "set": {"action": "append", "default": [], "metavar": "INPUT=VALUE", "help": "repeats"},
        "publish": _switch("push the images, and upload the wheels"),
        "replay": {"metavar": "FILE", "help": "take the date and the pins from this nightly.json"},
        "shard": {"metavar": "K/N", "help": "compile one share, and link nothing"},
        "gather": _switch("merge the results of the other runners, report, and publish"),
        "deadline": {
            "type": _deadline,
            "metavar": "TIME",
            "help": "stop cleanly after, say, 5h30m",
        },
        "executor": {"choices": ("local", "slurm"), "default": "local"},
        "require-gpus": {
            "action": argparse.BooleanOptionalAction,
            "help": "fail what has too few GPUs, in place of skipping it; the default in CI",
        },
        "retries": {"type": _count, "metavar": "N", "help": "run a script again if it fails"},
        "fail-fast": _switch("stop every job at the first failure"),
    }
    parser = SessionParser(prog=f"nox -s {session} --", allow_abbrev=False)
    for name in SESSIONS[session].options.replace("AXES", " ".join(version_axes())).split():
        parser.add_argument(name if name == "names" else f"--{name}", **options[name])
    return parser


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


def parse_shard(text: str) -> tuple[int, int] | None:
    """Parse "K/N". A CI matrix entry that has no shard gives empty text, and so None."""
    index, _, count = text.partition("/")
    if text and not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise ConfigError(f"--shard: {text!r} is not a shard like 1/3, 2/3 or 3/3.")
    return (int(index), int(count)) if text else None


def _deadline(text: str) -> float | None:
    return parse_duration(text, "--deadline") if text else None


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not 0, 1, 2 or the like")
    return int(text)


def parse_cores(text: str) -> int:
    """Parse the value of `--jobs`."""
    if not (text.isdecimal() and int(text) > 0):
        raise ConfigError(f"--jobs: {text!r} is not a number of cores: 1, 2 or more.")
    return int(text)


def _make_request(values: dict[str, Any]) -> Request:
    """Sort the parsed options into a request's groups."""

    def take(names: Iterable[str]) -> dict[str, Any]:
        return {name: values.pop(name) for name in names if name in values}

    shard = values.pop("shard", None) or ""
    if shard in SPLIT_PLATFORMS:
        values["platform"] = shard
    else:
        values["shard"] = parse_shard(shard)

    run = RunOptions(**take(RunOptions.__struct_fields__))
    distribution = Distribution(**take(Distribution.__struct_fields__))
    if distribution.job or distribution.gather:
        distribution.ticket = read_ticket()
    axes = take(version_axes())
    return Request(axes=axes, run=run, distribution=distribution, **values)
