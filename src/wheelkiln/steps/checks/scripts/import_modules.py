"""Use an installed wheel as a user's program would: `REQUEST_FILE ANSWER_FILE`.

This process imports one package. Everything else is tried in a fork of it, so that no module or
library can break or rescue another. The answer has a line of JSON for each attempt.
"""

from __future__ import annotations

import ctypes
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ExtensionFileLoader
from typing import Any, Callable

REQUEST_FILE, ANSWER_FILE, SECONDS = sys.argv[1:]
OUTPUT_BYTES = 20_000
harms: list[str] = []
"""What the wheel's own binaries have done to this process."""
questions: list[str] = []
"""The wheel's files that have asked the framework about a GPU."""
own_files: set[str] = set()


def is_own(path: object) -> bool:
    """Return whether a file is one of the wheel's."""
    return os.path.realpath(str(path)) in own_files


def harm_so_far() -> set[str]:
    """Return how this process differs from a Python that has just started."""
    found = set()
    smallest = sys.float_info.min
    if repr(smallest / 2) == "0.0":
        found.add("subnormals")
    if "t" in sys.abiflags and getattr(sys, "_is_gil_enabled", bool)():
        found.add("gil")
    return found


def watch(owner: type, method: str, path_of: Callable[..., object]) -> None:
    """Make a method that loads a binary record the harm that the wheel's own ones do."""
    original = getattr(owner, method)

    def watched(*args: Any, **kwargs: Any) -> Any:
        before = harm_so_far()
        result = original(*args, **kwargs)
        if is_own(path := path_of(*args, **kwargs)):
            harms.extend(f"{harm} {os.path.realpath(str(path))}" for harm in harm_so_far() - before)
        return result

    setattr(owner, method, watched)


def mapped_files() -> list[str]:
    """Return the wheel's files that the loader has mapped."""
    with suppress(FileNotFoundError), open("/proc/self/maps", "rb") as file:
        paths = {os.fsdecode(line.rstrip(b"\n").split(None, 5)[-1]) for line in file}
        return sorted(own_files & paths)
    return []


def describe(error: BaseException) -> dict[str, Any]:
    """Return what tells whose fault an exception is."""
    return {
        "type": type(error).__name__,
        "module": getattr(error, "name", None) if isinstance(error, ImportError) else None,
        "file": str(getattr(error, "filename", None) or getattr(error, "path", None) or ""),
    }


def report(unit: str, **facts: object) -> None:
    """Add a line to the answer."""
    line = {
        "unit": unit,
        "harms": harms,
        "mapped": mapped_files(),
        "asked": bool(questions),
        **facts,
    }
    with open(ANSWER_FILE, "a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")


def attempt(unit: str, action: Callable[[], object]) -> list[str]:
    """Run an action in a fork and report on it. Return the modules that it imported."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as result:
        child = os.fork()
        if not child:
            run_child(action, output.fileno(), result)
        status = os.waitpid(child, 0)[1]
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)

        result.seek(0)
        facts: dict[str, Any] = json.loads(result.read() or '{"error": {"type": "SystemExit"}}')
        if os.WIFSIGNALED(status):
            facts["error"] = {"type": signal.Signals(os.WTERMSIG(status)).name}
        output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_BYTES))
        imported: list[str] = facts.pop("imported", [])
        report(unit, output=os.fsdecode(output.read()) if "error" in facts else "", **facts)
        return imported


def run_child(action: Callable[[], object], output: int, result: Any) -> None:
    """Run an action in the fork, write what came of it, and end the fork."""
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(SECONDS))
    before = set(sys.modules)
    facts: dict[str, Any] = {}
    try:
        action()
    except BaseException as error:
        traceback.print_exc()
        facts["error"] = describe(error)
    finally:
        imported = [name for name in list(sys.modules) if name not in before]
        facts.update(harms=harms, mapped=mapped_files(), imported=imported, asked=bool(questions))
        with suppress(Exception):
            json.dump(facts, result)
            for stream in (result, sys.stdout, sys.stderr):
                stream.flush()
        os._exit(0)


def load_library(path: str, probe: dict[str, Any]) -> None:
    """Load a library, as the framework does if it has a way of its own."""
    if "load_library" in probe:
        probe["load_library"](path)
    ctypes.CDLL(path, os.RTLD_NOW)


def load_entry_point(target: str) -> None:
    """Find the object that `module:attribute` names."""
    module, _, attributes = target.partition(":")
    found: object = import_module(module)
    for name in filter(None, attributes.split(".")):
        found = getattr(found, name)


def import_each(modules: list[str], own_packages: list[str]) -> None:
    """Import each Python module that no earlier attempt has imported."""
    done: set[str] = set()
    for module in modules:
        if module in done or module in sys.modules:
            continue
        imported = attempt(f"module {module}", partial(import_module, module))
        done.update(imported)
        # So that no later fork spends seconds on the same packages of other people.
        for name in imported:
            if name.partition(".")[0] not in own_packages:
                with suppress(BaseException):
                    import_module(name)


def main(request: dict[str, Any]) -> None:
    """Import the request's package, and then try everything else that it lists."""
    own_files.update(request["files"])
    watch(ExtensionFileLoader, "create_module", lambda loader, *_: loader.path)
    watch(ExtensionFileLoader, "exec_module", lambda loader, *_: loader.path)
    watch(ctypes.CDLL, "__init__", lambda _, name, *__, **___: name)
    warnings.filterwarnings("ignore", r".*fork\(\)")

    def is_told(file: str) -> bool:
        if is_own(file):
            questions.append(file)
        return is_own(file) and bool(request["capability"])

    if request["gpu_script"]:
        runpy.run_path(request["gpu_script"])["pretend_a_gpu"](request["capability"], is_told)

    # A user's program may import the package before anything else.
    if request["package"]:
        try:
            import_module(request["package"])
        except BaseException as error:
            report("package", error=describe(error), output=traceback.format_exc())
            return
    # A bare extension is used together with its framework.
    if request["framework"]:
        import_module(request["framework"])
    probe = runpy.run_path(request["probe"]) if request["probe"] else {}
    report("package", cxx11_abi=probe["cxx11_abi"]() if "cxx11_abi" in probe else None)

    for module in request.get("extensions", []):
        if module not in sys.modules:
            attempt(f"extension {module}", partial(import_module, module))
    for path in request.get("libraries", []):
        if os.path.realpath(path) not in mapped_files():
            attempt(f"library {path}", partial(load_library, path, probe))
    for target in request.get("entry_points", []):
        attempt(f"entry-point {target}", partial(load_entry_point, target))
    import_each(request.get("modules", []), request["own_packages"])


if __name__ == "__main__":
    del sys.path[0], sys.argv[1:]
    with open(REQUEST_FILE, encoding="utf-8") as request_file:
        main(json.load(request_file))
