"""The `wheelkiln` command, for what must work before there is a `tasks.py`."""

import argparse
import sys
from pathlib import Path

from wheelkiln.errors import WheelkilnError, explain


def main() -> int:
    parser = argparse.ArgumentParser(prog="wheelkiln", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    init = commands.add_parser("init", help="set the project in this folder up")
    init.add_argument("--ci", help="github, github-one-runner, gitlab or none")
    init.add_argument("--source", default="", help="where CI installs wheelkiln from")
    commands.add_parser("schema", help="print the JSON schema of [tool.wheelkiln]")
    arguments = parser.parse_args()
    try:
        if arguments.command == "schema":
            from wheelkiln.cli.json_schema import schema_text

            print(schema_text(), end="")
        else:
            print(initialise(Path.cwd(), arguments.ci, arguments.source))
    except (WheelkilnError, OSError) as error:
        print(f"error: {explain(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    return 0


def initialise(root: Path, ci: str | None, source: str, *, dry: bool = False) -> str:
    from wheelkiln import sessions, tasks
    from wheelkiln.cli.init.additions import Additions
    from wheelkiln.report.text import printable

    additions = Additions(root)
    additions.decide([*sessions._SESSIONS], tasks.__all__, ci, source)
    lines = [*additions.write(dry=dry), *(f"note: {note}" for note in additions.notes)]
    last = (
        "--dry: nothing was written" if dry else "Next: `invoke plan --all`, and `nox -s wheels`."
    )
    return printable("\n".join([*lines, last]))


if __name__ == "__main__":
    sys.exit(main())
