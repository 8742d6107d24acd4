"""Fixed names for a build's folders, so that cache keys and binaries contain no real paths.

A fixed name, such as `/wheelkiln/src` for the checkout, is the same on every machine.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from .settings import Settings

SOURCE = "/wheelkiln/src"
SITE = "/wheelkiln/site"
PYTHON = "/wheelkiln/python"
ENVIRONMENT = "/wheelkiln/env"
CUDA = "/wheelkiln/cuda"
CUDA_TARGET = f"{CUDA}/target"
TOOLKIT = "/wheelkiln/toolkit"
GCC = "/wheelkiln/gcc"
SCRATCH = "/wheelkiln/scratch"

# A file's name in a line marker. Python matches this form several times as fast as `(?:a|b)*`.
MARKED_NAME = rb'[^"\\\n]*(?:\\.[^"\\\n]*)*'
_LINE_MARKER = re.compile(rb'(\n# \d+ ")(%s)(?=")' % MARKED_NAME)
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")


def is_below(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or is inside it, comparing only the strings."""
    return path == folder or path.startswith(folder + "/")


class PathMap:
    """Translates between real paths and fixed names. The longest matching real folder wins."""

    def __init__(self, settings: Settings, source_file: str) -> None:
        self._settings = settings
        roots = dict(settings.roots)
        source_file = os.path.abspath(source_file)
        if not settings.verbatim and not any(is_below(source_file, real) for real in roots):
            # A build front end, such as pip, has copied the project to another folder. Give that
            # copy the source's fixed name.
            project = _enclosing_project(source_file)
            if project:
                roots = {real: fixed for real, fixed in roots.items() if fixed != SOURCE}
                roots[project] = SOURCE
        self._roots = sorted(roots.items(), key=lambda root: len(root[0]), reverse=True)
        self._real_roots = [(fixed, real) for real, fixed in self._roots]
        self._cwd = os.getcwd()

    def fixed(self, path: str) -> str:
        """Return `path` made absolute, with its root folder replaced by the fixed name, if any."""
        # Don't call normpath: if `link` is a symlink, `link/..` is not the folder that holds it.
        path = os.path.join(self._cwd, path)
        return _with_root_replaced(path, self._roots)

    def real(self, path: str) -> str:
        """Return the real path for a fixed name. Any other path is returned unchanged."""
        return _with_root_replaced(path, self._real_roots)

    def is_own(self, path: str) -> bool:
        """Return whether a fixed name is that of a file of the project, and not of a library."""
        if self._settings.verbatim:
            return not any(is_below(path, folder) for folder in self._settings.libraries)
        return is_below(path, SOURCE)

    def restore_real_paths(self, diagnostics: bytes) -> bytes:
        """Return compiler diagnostics with each fixed name replaced by its real folder."""
        for real, fixed in self._roots:
            diagnostics = diagnostics.replace(os.fsencode(fixed + "/"), os.fsencode(real + "/"))
        return diagnostics

    def hide_real_paths(self, diagnostics: bytes) -> bytes:
        """Return compiler diagnostics with each real folder replaced by its fixed name."""
        for real, fixed in self._roots:
            diagnostics = diagnostics.replace(os.fsencode(real + "/"), os.fsencode(fixed + "/"))
        return diagnostics

    def prefix_maps(self, kind: str) -> list[str]:
        """Return gcc's `-fKIND-prefix-map` flags that put fixed names into an object.

        gcc uses the last flag that matches. So the longest folder comes last, and the build's own
        flags belong after these.
        """
        return [f"-f{kind}-prefix-map={real}/={fixed}/" for real, fixed in reversed(self._roots)]

    def fix_line_markers(self, preprocessed: bytes, relative: Collection[str]) -> bytes:
        """Return preprocessed text with fixed names in its line markers.

        A relative name is changed only if it is in `relative`. Another may be in a raw string.
        """
        parts = _LINE_MARKER.split(b"\n" + preprocessed)
        names = parts[2::3]
        fixed_names = {}
        for name in set(names):
            path = os.fsdecode(_ESCAPE.sub(_unescape, name))
            if os.path.isabs(path) or os.path.normpath(path) in relative:
                fixed = os.fsencode(self.fixed(path))
                fixed_names[name] = fixed.replace(b"\\", b"\\\\").replace(b'"', b'\\"')

        parts[2::3] = [fixed_names.get(name, name) for name in names]
        return b"".join(parts)[1:]


def _with_root_replaced(path: str, roots: list[tuple[str, str]]) -> str:
    for old, new in roots:
        # This runs for each of thousands of headers, and the first test is the quicker.
        if path.startswith(old) and is_below(path, old):
            return new + path[len(old) :]
    return path


def _unescape(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else escape[1]


def _enclosing_project(file: str) -> str | None:
    """Return the nearest folder above `file` with a pyproject.toml or setup.py, or None."""
    folder = os.path.dirname(file)
    while folder != "/":
        if any(os.path.exists(os.path.join(folder, f)) for f in ("pyproject.toml", "setup.py")):
            return folder
        folder = os.path.dirname(folder)
    return None
