"""Words the failure of one of a wheel's checks."""

import re
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.log import redact
from wheelkiln.system.process import CommandFailed

_IMPORT_MACHINERY = re.compile(r'(?m)^  File ".*(?:importlib|import_modules\.py).*\n(?:    .*\n)*')


def failed_check(name: str, problem: str) -> WheelkilnError:
    """Return the error for a failed check, with the key that skips it."""
    return WheelkilnError(
        f"check {name!r}: {problem}\n"
        f'To have the wheel without this check, give it skip-checks = ["{name}"].'
    )


def explain_import(failure: CommandFailed, contents: Path) -> WheelkilnError:
    """Return the error for a wheel that doesn't import. `contents` holds it, unpacked."""
    output = _IMPORT_MACHINERY.sub("", redact(failure.output))
    lines = [str(failure).partition("\n")[0], excerpt(output)]
    missing = re.search(r"No module named '(\w+)", output)
    if missing and not any(
        path.name.partition(".")[0] == missing[1] for path in contents.iterdir()
    ):
        name = missing[1]
        lines.append(
            f"Neither the wheel nor its requirements have {name}. Add its package to the "
            f'dependencies, or give the wheel replace-dependencies = {{ {name} = "{name}" }}.'
        )
    return WheelkilnError("\n".join(lines))
