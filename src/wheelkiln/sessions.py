"""The nox sessions. Call `register()` in `noxfile.py`."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

import nox

from .errors import ConfigError, WheelkilnError, explain, suggest

__all__ = ["register"]


def register() -> None:
    """Add wheelkiln's sessions. A bare `nox` runs none of them."""
    nox.session(name="wheels", venv_backend="none", default=False)(_wheels)


def _wheels(session: nox.Session) -> None:
    """Build, repair and check wheels into wheelhouse/ (options: -- --help)."""
    from . import pipeline
    from .config.request import Request

    parser = _wheels_parser()
    if {"-h", "--help"} & set(session.posargs):
        parser.print_help()
        return
    try:
        request = Request(**parser.read(session.posargs))
        succeeded = pipeline.build_wheels(Path.cwd(), request)
    except WheelkilnError as error:
        session.error(str(error))
    except OSError as error:
        session.error(explain(error))
    if not succeeded:
        session.error("not every wheel was built")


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


def _wheels_parser() -> _Parser:
    from .config.schema import RUNTIMES

    parser = _Parser(prog="nox -s wheels --", allow_abbrev=False)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the wheels to build")
    for axis in ("python", "torch", "cuda", "archs"):
        text = "repeats, and replaces the configured list"
        parser.add_argument(f"--{axis}", action="append", default=[], help=text)
    parser.add_argument("--runtime", choices=RUNTIMES)
    parser.add_argument("--image", help="the image that a container starts from")
    parser.add_argument("--source", help='a folder, an sdist, "name==version" or "git+URL@ref"')
    parser.add_argument(
        "--verify-cache", action="store_true", help="compile every hit again, and compare the bytes"
    )
    return parser
