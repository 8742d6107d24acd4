import sys

import nox

from wheelkiln import sessions

sessions.register()


@nox.session(venv_backend="none", default=False)
def bench(session: nox.Session) -> None:
    """Time wheelkiln against its baselines (options: -- --help)."""
    session.run(sys.executable, "-m", "benchmarks", *session.posargs)
