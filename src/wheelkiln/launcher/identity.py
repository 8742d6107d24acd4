"""Identifies a compiler by the contents of its programs, wherever they are installed."""

from __future__ import annotations

import hashlib
import os
import shutil

from .steps import query_compiler
from .store import Store, make_key


def file_digest(path: str) -> str:
    """Return the SHA-256 of a file's contents in hexadecimal."""
    sha = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 16):
            sha.update(block)
    return sha.hexdigest()


class CompilerIdentities:
    """Computes the digests of compiler programs, and caches them on this machine."""

    def __init__(self, machine: str, scope: str) -> None:
        self._digests = Store(os.path.join(machine, "digests"))
        self._scope = scope

    def program(self, path: str) -> str:
        """Return a program's digest, reading it again only if its inode, size or times changed."""
        # Each cell reaches the same programs through links of its own.
        path = os.path.realpath(path)
        status = os.stat(path)
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        key = make_key(self._scope, path, stamp)
        known = self._digests.get(key)
        if known is None:
            known = {"digest": file_digest(path).encode()}
            self._digests.put(key, known)
        return known["digest"].decode()

    def gcc(self, driver: str, language: str) -> list[str] | None:
        """Return gcc's version and the digests of its driver, cc1 or cc1plus, and assembler.

        Return None unless `driver` is gcc 8 or later.
        """

        def ask(*options: str) -> str:
            return os.fsdecode(query_compiler([driver, *options]).stdout.strip())

        compiler = "cc1" if language == "c" else "cc1plus"
        parts = [driver, ask(f"-print-prog-name={compiler}"), ask("-print-prog-name=as")]
        found = [path for path in map(shutil.which, parts) if path]
        version = ask("-dumpfullversion", "-dumpversion")
        major = version.partition(".")[0]
        is_gcc = len(found) == 3 and "clang" not in os.path.basename(os.path.realpath(found[0]))
        if not is_gcc or not major.isdigit() or int(major) < 8:
            return None
        return [version, *map(self.program, found)]
