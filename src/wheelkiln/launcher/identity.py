"""What a compiler is: the bytes of its programs, wherever they are installed."""

from __future__ import annotations

import hashlib
import os
import shutil

from .steps import ask
from .store import Store, make_key


def file_digest(path: str) -> str:
    sha = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            sha.update(block)
    return sha.hexdigest()


class Identities:
    def __init__(self, machine: str, scope: str) -> None:
        self._memo = Store(os.path.join(machine, "digests"))
        self._scope = scope

    def program(self, path: str) -> str:
        status = os.stat(path)
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        key = make_key(self._scope, path, stamp)
        known = self._memo.get(key)
        if known is None:
            known = {"digest": file_digest(path).encode()}
            self._memo.put(key, known)
        return known["digest"].decode()

    def gcc(self, driver: str, language: str) -> list[str] | None:
        """The driver, the compiler proper and the assembler; None unless it is gcc 8 or later."""
        parts = [driver]
        for name in ("cc1" if language == "c" else "cc1plus", "as"):
            parts.append(os.fsdecode(ask([driver, f"-print-prog-name={name}"]).stdout.strip()))
        found = [path for path in map(shutil.which, parts) if path]
        version = ask([driver, "-dumpfullversion", "-dumpversion"]).stdout.decode().strip()
        major = version.partition(".")[0]
        is_gcc = len(found) == 3 and "clang" not in os.path.basename(os.path.realpath(found[0]))
        if not is_gcc or not major.isdigit() or int(major) < 8:
            return None
        return [version, *map(self.program, found)]
