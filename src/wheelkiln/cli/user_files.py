"""Changes a user's own files: all of them, or none."""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.system import process


def change_files(root: Path, contents: Mapping[str, bytes | None]) -> None:
    """Give each file below `root` its content, or remove it if that is None.

    A link stays a link, and a file keeps its mode and owner. Every new content is on the disk
    before the first file is replaced, and a failure after that puts the old files back.
    """
    paths = {name: root / name for name in contents}
    new: dict[str, Path] = {}
    old: dict[str, Path] = {}
    with process.uninterrupted(), ExitStack() as undo:
        try:
            for name, content in contents.items():
                if content is not None:
                    paths[name] = paths[name].resolve()
                    new[name] = _stage(paths[name], content, undo)
                if paths[name].exists():
                    old[name] = _stage(paths[name], paths[name].read_bytes(), undo)

            for name, path in paths.items():
                if name in new:
                    new[name].replace(path)
                else:
                    path.unlink()
                undo.callback(_restore, path, old.get(name))
        except OSError as error:
            raise WheelkilnError(
                f"{name} can't be written: {error.strerror}. No file was changed. "
                "Check the free space and the permissions, and run this again."
            ) from None

        undo.pop_all()
        for copy in old.values():
            copy.unlink()


def _stage(path: Path, content: bytes, undo: ExitStack) -> Path:
    """Write `content` to a new file beside `path`, and return that file."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(folder.rmdir)

    staged = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with staged.open("xb") as file:
        undo.callback(staged.unlink, missing_ok=True)
        if path.exists():
            # A rename would replace a read-only file too, so first ask whether it may be written.
            path.open("r+b").close()
            old = path.stat()
            with suppress(PermissionError):
                os.chown(staged, old.st_uid, old.st_gid)
            shutil.copymode(path, staged)
        file.write(content)
        file.flush()
        # A network disk reports that it is full only here.
        os.fsync(file.fileno())
    return staged


def _restore(path: Path, copy: Path | None) -> None:
    if copy:
        copy.replace(path)
    else:
        path.unlink()
