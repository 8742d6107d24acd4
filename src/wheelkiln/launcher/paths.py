"""Fixed names for the folders of a build, so that neither keys nor binaries depend on them."""

from __future__ import annotations

import os
import re

SOURCE = "/wheelkiln/src"
SITE = "/wheelkiln/site"
PYTHON = "/wheelkiln/python"
ENVIRONMENT = "/wheelkiln/env"
CUDA = "/wheelkiln/cuda"
TOOLKIT = "/wheelkiln/toolkit"
GCC = "/wheelkiln/gcc"
SCRATCH = "/wheelkiln/scratch"

_MARKER = re.compile(rb'(\n# \d+ ")((?:[^"\\\n]|\\.)*)"')
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


class PathMap:
    def __init__(self, roots: dict[str, str], source_file: str) -> None:
        roots = dict(roots)
        source_file = os.path.abspath(source_file)
        if not any(is_below(source_file, real) for real in roots):
            # A build front end has copied the project to a folder of its own choosing.
            project = _project_around(source_file)
            if project:
                roots = {real: fixed for real, fixed in roots.items() if fixed != SOURCE}
                roots[project] = SOURCE
        self._roots = sorted(roots.items(), key=lambda root: len(root[0]), reverse=True)
        self._cwd = os.getcwd()

    def fixed(self, path: str) -> str:
        # No normpath: `link/..` is not the folder that holds `link`.
        path = os.path.join(self._cwd, path)
        for real, fixed in self._roots:
            if is_below(path, real):
                return fixed + path[len(real) :]
        return path

    def real(self, path: str) -> str:
        for real, fixed in self._roots:
            if is_below(path, fixed):
                return real + path[len(fixed) :]
        return path

    def real_text(self, diagnostics: bytes) -> bytes:
        for real, fixed in self._roots:
            diagnostics = diagnostics.replace(os.fsencode(fixed + "/"), os.fsencode(real + "/"))
        return diagnostics

    def macro_flags(self) -> list[str]:
        """gcc flags that give `__FILE__` the fixed names. Of several matches, the last wins."""
        return [f"-fmacro-prefix-map={real}/={fixed}/" for real, fixed in reversed(self._roots)]

    def fix_markers(self, preprocessed: bytes) -> bytes:
        """Rewrite the file names in line markers, and nothing else."""
        names: dict[bytes, bytes] = {}

        def replace(match: re.Match[bytes]) -> bytes:
            name = match[2]
            if name not in names:
                names[name] = name if name.startswith(b"<") else self._fix_quoted(name)
            return match[1] + names[name] + b'"'

        return _MARKER.sub(replace, b"\n" + preprocessed)[1:]

    def _fix_quoted(self, name: bytes) -> bytes:
        path = _ESCAPE.sub(lambda m: bytes([int(m[1], 8)]) if len(m[1]) == 3 else m[1], name)
        return re.sub(rb'(["\\])', rb"\\\1", os.fsencode(self.fixed(os.fsdecode(path))))


def _project_around(file: str) -> str | None:
    folder = os.path.dirname(file)
    while folder != "/":
        if any(os.path.exists(os.path.join(folder, f)) for f in ("pyproject.toml", "setup.py")):
            return folder
        folder = os.path.dirname(folder)
    return None
