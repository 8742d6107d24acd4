"""Lets child processes start this Python, if it starts only with the caller's LD_LIBRARY_PATH.

That is so on a self-hosted runner (https://github.com/actions/setup-python/issues/871), and under
a cluster's environment modules. Builds and checks must not see the caller's other libraries, so
children get a folder that links to Python's alone.
"""

import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from wheelkiln.errors import cache_root

from .hashing import make_key

_VARIABLE = "LD_LIBRARY_PATH"
_FOUND = re.compile(r"^\t(\S+) => (/.*) \(0x\w+\)$", re.MULTILINE)


def with_python_libraries(env: Mapping[str, str]) -> Mapping[str, str]:
    """Return a child's variables, with the libraries that this Python needs last on its path."""
    callers, own = os.environ.get(_VARIABLE), env.get(_VARIABLE)
    if not callers or own == callers or not (libraries := _needed_libraries(callers)):
        return env
    folder = cache_root() / "python-libraries" / make_key(libraries)[:16]
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in libraries.items():
        with suppress(FileExistsError):
            (folder / name).symlink_to(path)
    return {**env, _VARIABLE: os.pathsep.join(filter(None, [own, str(folder)]))}


@cache
def _needed_libraries(search_path: str) -> dict[str, str]:
    """Return the libraries for which Python and its standard modules need the search path."""
    program = os.path.realpath(sys.executable)
    if not _found_only_with(search_path, [program]):
        return {}
    standard_library = sysconfig.get_path("platstdlib", vars={"platbase": sys.base_exec_prefix})
    modules = sorted(map(str, Path(standard_library, "lib-dynload").glob("*.so")))
    return _found_only_with(search_path, [program, *modules])


def _found_only_with(search_path: str, binaries: Sequence[str]) -> dict[str, str]:
    without = _ask_loader("", binaries)
    return {
        name: path
        for name, path in _ask_loader(search_path, binaries).items()
        # The system may have a libpython of the same name, from another build.
        if name not in without or (name.startswith("libpython") and path != without[name])
    }


def _ask_loader(search_path: str, binaries: Sequence[str]) -> dict[str, str]:
    """Return the path of each library that the loader finds for the binaries, by its name."""
    env = {**os.environ, _VARIABLE: search_path}
    try:
        answer = subprocess.run(["ldd", *binaries], env=env, capture_output=True, check=False)
    except FileNotFoundError:
        return {}
    return dict(_FOUND.findall(os.fsdecode(answer.stdout)))
