"""The nox sessions. Call `register()` in `noxfile.py`."""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import nox
import nox.registry

from wheelkiln.errors import ConfigError, WheelkilnError, explain, suggest

__all__ = ["register"]

_CELLS = "names python torch tensorflow cuda archs"
_LONG = "executor deadline"
_SCRIPTS = f"runtime image require-gpus retries fail-fast {_LONG}"
_SESSIONS = {
    "wheels": (
        "Build, repair and check wheels into wheelhouse/",
        f"{_CELLS} runtime image source set nightly shard verify-cache fail-fast {_LONG}",
    ),
    "ext": ("Install the project editable, with its extension", "archs runtime image verify-cache"),
    "tests": (
        "Run the project's tests against each installed wheel",
        f"{_CELLS} nightly {_SCRIPTS}",
    ),
    "examples": ("Run test_ci.sh in each changed example", f"names base all archs {_SCRIPTS}"),
    "images": ("Build and test each changed image", f"names base all push set {_SCRIPTS}"),
    "nightly": ("Run everything, dated and with pinned inputs", f"publish replay set {_SCRIPTS}"),
    "ci": ("Run whatever this change calls for", f"base all job shard gather push set {_SCRIPTS}"),
}


def register(prefix: str = "") -> None:
    """Add wheelkiln's sessions. A bare `nox` runs none of them.

    A session that the noxfile has already keeps its name; a `prefix` makes room for both.
    """
    for name in _SESSIONS:
        if prefix + name not in nox.registry.get():
            nox.session(name=prefix + name, venv_backend="none", default=False)(_session(name))


def _session(name: str) -> Callable[[nox.Session], None]:
    def run(session: nox.Session) -> None:
        from wheelkiln import pipeline
        from wheelkiln.config.request import Request
        from wheelkiln.config.ticket import read_ticket

        parser = _parser(name)
        if {"-h", "--help"} & set(session.posargs):
            parser.print_help()
            return
        # nox would print every library's debug messages, with the URLs of their requests.
        logging.disable(logging.INFO)
        try:
            request = Request(**parser.read(session.posargs))
            request.ticket = read_ticket() if request.job or request.gather else None
            succeeded = pipeline.run(name, Path.cwd(), request)
        except WheelkilnError as error:
            session.error(str(error))
        except OSError as error:
            session.error(explain(error))
        finally:
            logging.disable(logging.NOTSET)
        if not succeeded:
            session.error("not every job passed")

    run.__doc__ = f"{_SESSIONS[name][0]} (options: -- --help)."
    return run


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See `{self.prog} --help`.")

    def read(self, arguments: list[str]) -> dict[str, Any]:
        parsed, unknown = self.parse_known_intermixed_args(arguments)
        if unknown:
            flag = unknown[0].partition("=")[0]
            raise ConfigError(
                f"{flag} is not an option. {suggest(flag, self._option_string_actions)}"
            )
        return vars(parsed)


def _parser(session: str) -> _Parser:
    from wheelkiln.config.schema import RUNTIMES

    replacing = {
        "action": "append",
        "default": [],
        "help": "repeats, and replaces the configured list",
    }
    options: dict[str, dict[str, Any]] = {
        "names": {"nargs": "*", "metavar": "NAME", "help": "only these"},
        **dict.fromkeys(("python", "torch", "tensorflow", "cuda", "archs"), replacing),
        "runtime": {"choices": RUNTIMES},
        "image": {"help": "the image that a container starts from"},
        "source": {"help": 'a folder, an sdist, "name==version" or "git+URL@ref"'},
        "nightly": _switch("give the project's own wheels a version from the commit's date"),
        "verify-cache": _switch("compile every hit again, and compare the bytes"),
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
        "shard": {"type": _shard, "metavar": "K/N", "help": "compile one share, and link nothing"},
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
    parser = _Parser(prog=f"nox -s {session} --", allow_abbrev=False)
    for name in _SESSIONS[session][1].split():
        parser.add_argument(name if name == "names" else f"--{name}", **options[name])
    return parser


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


def _shard(text: str) -> tuple[int, int] | None:
    """Empty, as in a matrix entry that is no shard, it is none."""
    index, _, count = text.partition("/")
    if text and not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shard like 1/3, 2/3 or 3/3")
    return (int(index), int(count)) if text else None


def _deadline(text: str) -> float | None:
    from wheelkiln.config.scripts import parse_duration

    return parse_duration(text, "--deadline") if text else None


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not 0, 1, 2 or the like")
    return int(text)
