"""The error handler that every front end uses."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from wheelkiln.errors import WheelkilnError, describe_error
from wheelkiln.system.log import is_debugging, redact


def exit_with(message: str, exit_code: int) -> NoReturn:
    """Print an error and exit."""
    print(f"error: {message}", file=sys.stderr)
    sys.exit(exit_code)


@contextmanager
def handled_errors(fail: Callable[[str, int], NoReturn] = exit_with) -> Iterator[None]:
    """Pass any exception's message and exit code to `fail`.

    The traceback is printed only if WHEELKILN_DEBUG is set.
    """
    try:
        yield
    except Exception as error:
        if is_debugging():
            print(redact(traceback.format_exc()), file=sys.stderr)
        exit_code = error.exit_code if isinstance(error, WheelkilnError) else 1
        fail(describe_error(error), exit_code)
