"""The error handler that every front end uses."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from wheelkiln.errors import WheelkilnError, describe_error
from wheelkiln.system.console import escape_unencodable_output, print_text, safe_text
from wheelkiln.system.log import is_debugging


def exit_with(message: str, exit_code: int) -> NoReturn:
    """Print an error and exit."""
    print(f"error: {message}", file=sys.stderr)
    sys.exit(exit_code)


@contextmanager
def handled_errors(fail: Callable[[str, int], NoReturn] = exit_with) -> Iterator[None]:
    """Run a command's body, and pass any exception's message and exit code to `fail`.

    Standard output takes any character from here on. A traceback is printed only if
    WHEELKILN_DEBUG is set.
    """
    escape_unencodable_output()
    try:
        yield
    except Exception as error:
        if is_debugging():
            print_text(traceback.format_exc(), sys.stderr)
        exit_code = error.exit_code if isinstance(error, WheelkilnError) else 1
        fail(safe_text(describe_error(error)), exit_code)
