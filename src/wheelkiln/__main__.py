"""The `wheelkiln` command, for what must work without a `tasks.py`."""

import argparse
import sys
from pathlib import Path

from wheelkiln import __version__
from wheelkiln.cli.commands import SESSIONS, TASKS
from wheelkiln.cli.errors import handled_errors
from wheelkiln.matrix.cells import version_axes
from wheelkiln.system.console import print_text


def main() -> int:
    """Run the command in `sys.argv`, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="wheelkiln",
        description="Builds CUDA extensions. These commands need no project.",
        epilog=_other_front_ends(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"wheelkiln {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    init = commands.add_parser("init", help="set the project in this folder up")
    init.add_argument("--ci", help="github, github-one-runner, gitlab or none")
    init.add_argument("--source", default="", help="where CI installs wheelkiln from")
    init.add_argument("--update", action="store_true", help="renew the workflow's files")
    build = commands.add_parser("build", help="build a package for the active environment")
    build.add_argument(
        "spec", metavar="SPEC", help='a name, "name==version", a folder, an sdist or "git+URL@ref"'
    )
    build.add_argument("--install", action="store_true", help="install it, and nothing else")
    build.add_argument("--python", help="the Python to build for, if not the active one")
    build.add_argument("--archs", action="append", default=[], help="if not this machine's GPUs")
    build.add_argument("--cuda", help="the CUDA version, if no installed framework decides it")
    build.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="'KEY = VALUE'",
        help="a key of a wheel's table, in TOML",
    )
    build.add_argument("--jobs", metavar="N", help="compile on at most this many cores")
    build.add_argument("--dry-run", action="store_true", help="only say what would be built")
    _add_check(commands.add_parser("check", help="check wheels, whoever built them"))
    _add_run(commands.add_parser("run", help="give a command nvcc and the compile cache"))
    commands.add_parser("schema", help="print the JSON schema of [tool.wheelkiln]")
    arguments = parser.parse_args()
    with handled_errors():
        if arguments.command == "schema":
            from wheelkiln.cli.json_schema import schema_text

            print(schema_text(), end="")
        elif arguments.command == "check":
            from wheelkiln.cli.check.command import check_wheels

            return check_wheels(arguments)
        elif arguments.command == "run":
            from wheelkiln.cli.run.command import RunOptions, run_command

            argv = arguments.argv[1:] if arguments.argv[:1] == ["--"] else arguments.argv
            del arguments.command, arguments.argv
            return run_command(RunOptions(argv, **vars(arguments)))
        elif arguments.command == "build":
            from wheelkiln.cli.build.command import BuildOptions, build_for_environment

            del arguments.command
            return build_for_environment(Path.cwd(), BuildOptions(**vars(arguments)))
        else:
            from wheelkiln.cli.init.command import initialise

            ci, source, update = arguments.ci, arguments.source, arguments.update
            print_text(initialise(Path.cwd(), ci, source, update=update))
    return 0


def _other_front_ends() -> str:
    """Return the part of the help that lists Nox's sessions and Invoke's tasks."""
    lines = ["in a project, after `wheelkiln init`, Nox runs the jobs:"]
    lines += [f"  nox -s {name:<10}{session.help}" for name, session in SESSIONS.items()]
    lines += ["", "and Invoke plans, releases and maintains; see `invoke --list`:"]
    lines += [f"  invoke {' | '.join(TASKS)}"]
    return "\n".join(lines)


def _add_run(run: argparse.ArgumentParser) -> None:
    run.usage = "wheelkiln run [OPTION...] -- COMMAND [ARGUMENT...]"
    run.add_argument("--python", help="the Python whose torch decides, if not the command's")
    run.add_argument("--cuda", help="the CUDA version, if not that torch's")
    run.add_argument("--jobs", metavar="N", help="compile on at most this many cores")
    run.add_argument(
        "--real-headers", action="store_true", help="compile all of torch's headers, used or not"
    )
    run.add_argument("argv", nargs=argparse.REMAINDER, metavar="COMMAND", help="what to run")


def _add_check(check: argparse.ArgumentParser) -> None:
    check.add_argument("wheels", nargs="+", metavar="WHEEL", help="a .whl file")
    for axis in version_axes():
        check.add_argument(
            f"--{axis}", metavar="VERSION", help="if not the wheel's or the active one"
        )
    check.add_argument("--archs", action="append", default=[], help="the GPUs that it must serve")
    check.add_argument("--skip", action="append", default=[], metavar="CHECK", help="leave one out")
    check.add_argument("--test-command", default="", metavar="COMMAND", help="run it afterwards")
    check.add_argument(
        "--test-requires",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="for that command",
    )
    check.add_argument("--json", action="store_true", help="print the findings as JSON")


if __name__ == "__main__":
    sys.exit(main())
