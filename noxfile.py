import sys
from pathlib import Path

import nox

from wheelkiln import sessions

sessions.register()


@nox.session(venv_backend="none", default=False)
def bench(session: nox.Session) -> None:
    """Time wheelkiln against its baselines (options: -- --help)."""
    session.run(sys.executable, "-m", "benchmarks", *session.posargs)


@nox.session(venv_backend="none", default=False)
def corpus(session: nox.Session) -> None:
    """Build the public packages of the corpus (options: -- --help)."""
    session.run(sys.executable, "-m", "benchmarks.corpus", *session.posargs)


@nox.session(venv_backend="none", default=False)
def lint(session: nox.Session) -> None:
    """Check style, formatting, types and the layers of imports."""
    session.run(sys.executable, "-m", "ruff", "check", ".")
    session.run(sys.executable, "-m", "ruff", "format", "--check", ".")
    session.run(sys.executable, "-m", "mypy")
    session.run(str(Path(sys.executable).with_name("lint-imports")))


@nox.session(venv_backend="none", default=False)
def docs(session: nox.Session) -> None:
    """Build the docs into .wheelkiln/site. A broken link fails it."""
    session.run(sys.executable, "-m", "mkdocs", "build")


@nox.session(venv_backend="none", default=False)
def coverage(session: nox.Session) -> None:
    """Run the tests and report their coverage (pytest's options follow --)."""
    command = [sys.executable, "-m", "coverage"]
    session.run(*command, "erase")
    try:
        session.run(*command, "run", "-m", "pytest", *session.posargs)
    finally:
        session.run(*command, "combine", "--quiet")
        session.run(*command, "report")
        session.run(*command, "html")
