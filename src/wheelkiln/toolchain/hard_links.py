"""Copies a folder's small hard-linked files, and lists the others: `FOLDER BYTES ANSWER_FILE`.

A file is small if it has fewer than BYTES. This is a script because cells are threads: threads that
each visit torch's 17,000 files spend most of their time passing Python's global lock to each other.
"""

import json
import os
import shutil
import stat
import sys
from collections.abc import Iterator

Stamp = list[int]
"""A file's inode, size and time of modification."""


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


def _main(root: str, below_bytes: int, answer: str) -> None:
    still_linked = {}
    for path, status in _linked_files(root):
        if status.st_size < below_bytes:
            _unshare(path, status)
        else:
            still_linked[path] = stamp(status)
    with open(answer, "w", encoding="utf-8") as file:
        file.write(json.dumps(still_linked))


if __name__ == "__main__":
    try:
        _main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    except OSError as error:
        sys.exit(str(error))
