"""Copies a folder's small hard-linked files, and lists the others.

The arguments are `FOLDER BYTES HEADERS LEDGER ANSWER`. A file is small if it has fewer than BYTES.
The copies in the folder HEADERS get fixed times. LEDGER keeps each linked file's stamp from the
first time that any environment had it. So a later change shows, even if its run was killed.

This is a script because cells are threads: threads that each visit torch's 17,000 files spend most
of their time passing Python's global lock to each other.
"""

import fcntl
import json
import os
import shutil
import stat
import sys
import zlib
from collections.abc import Iterator

Stamp = list[int]
"""A file's inode, size and time of modification."""

# The earliest time that a zip file holds, in case a build ships a header.
_YEAR_1980 = 315_619_200


def stamp(status: os.stat_result) -> Stamp:
    """Return a file's stamp, which shows whether the file was changed in place."""
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def _linked_files(root: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder, _, names in os.walk(root):
        for name in names:
            path = os.path.join(folder, name)
            status = os.lstat(path)
            if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                yield path, status


def _unshare(path: str, status: os.stat_result) -> None:
    """Replace a hard link with a copy that has the same mode and times."""
    with open(path, "rb", buffering=0) as shared:
        os.unlink(path)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(status.st_mode))
        with open(descriptor, "wb") as private:
            shutil.copyfileobj(shared, private)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _fix_time(header: str, name: str) -> None:
    """Give a header a time that depends only on its folder, and that hardly any other gives.

    Under `#pragma once`, gcc takes two equal headers for one if they are from the same second, and
    torch has such a pair in two folders. So the moment at which each Python's torch was unpacked
    would decide whether those Pythons share a compile. See `has_unique_contents` in
    https://github.com/gcc-mirror/gcc/blob/releases/gcc-13/libcpp/files.cc
    """
    seconds = _YEAR_1980 + zlib.crc32(os.fsencode(os.path.dirname(name))) // 4
    os.utime(header, (seconds, seconds))


def _altered_files(linked: dict[str, os.stat_result], ledger: str) -> list[str]:
    """Return the files whose stamp is not the ledger's, and enter new files into the ledger."""
    os.makedirs(os.path.dirname(ledger), exist_ok=True)
    with open(f"{ledger}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        known: dict[str, Stamp] = {}
        if os.path.exists(ledger):
            with open(ledger, encoding="utf-8") as file:
                known = json.load(file)
        count_before = len(known)

        altered = []
        for path, status in linked.items():
            # The name tells a file from a deleted one that had the same inode.
            key = f"{status.st_ino} {os.path.basename(path)}"
            if known.setdefault(key, stamp(status)) != stamp(status):
                altered.append(path)

        if len(known) > count_before:
            with open(f"{ledger}.new", "w", encoding="utf-8") as file:
                file.write(json.dumps(known))
            os.replace(f"{ledger}.new", ledger)
    return altered


def _main(root: str, below_bytes: int, headers: str, ledger: str, answer: str) -> None:
    linked = dict(_linked_files(root))
    altered = _altered_files(linked, ledger)

    still_linked = {}
    for path, status in linked.items():
        if status.st_size < below_bytes:
            _unshare(path, status)
            if headers and path.startswith(f"{headers}/"):
                _fix_time(path, path.removeprefix(headers))
        else:
            still_linked[path] = stamp(status)

    with open(answer, "w", encoding="utf-8") as file:
        file.write(json.dumps({"linked": still_linked, "altered": altered}))


if __name__ == "__main__":
    try:
        _main(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
    except OSError as error:
        sys.exit(str(error))
