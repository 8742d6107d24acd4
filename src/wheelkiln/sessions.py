"""The nox sessions. Call `register()` in `noxfile.py`."""

import logging
from collections.abc import Callable
from pathlib import Path

import nox
import nox.registry

from wheelkiln.cli.commands import SESSIONS

__all__ = ["register"]


def register(prefix: str = "") -> None:
    """Add wheelkiln's sessions. A bare `nox` runs none of them.

    A session that the noxfile has already keeps its name; a `prefix` makes room for both.
    """
    for name in SESSIONS:
        if prefix + name not in nox.registry.get():
            nox.session(name=prefix + name, venv_backend="none", default=False)(_session(name))


def _session(name: str) -> Callable[[nox.Session], None]:
    def run(session: nox.Session) -> None:
        # Imported late, so that `nox --list` stays quick.
        from wheelkiln.cli.errors import handled_errors
        from wheelkiln.cli.options import session_parser
        from wheelkiln.run import pipeline

        parser = session_parser(name)
        if {"-h", "--help"} & set(session.posargs):
            parser.print_help()
            return
        # nox would print every library's debug messages, with the URLs of their requests.
        logging.disable(logging.INFO)
        try:
            with handled_errors(lambda message, _: session.error(message)):
                # Here too, since a mistake in the options ends the session before `run`.
                pipeline.discard_last_results(name, Path.cwd())
                result = pipeline.run(name, Path.cwd(), parser.read(session.posargs))
        finally:
            logging.disable(logging.NOTSET)
        if not result.succeeded:
            session.error("not every job passed")

    run.__doc__ = f"{SESSIONS[name].help} (options: -- --help)."
    return run
