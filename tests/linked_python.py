"""A Python that starts only with LD_LIBRARY_PATH, like setup-python's on a self-hosted runner."""

import shutil
import subprocess
import sys
from pathlib import Path

LIBRARY = "libpart-of-python.so"


def needing_library_path(python, folder):
    """Return a copy of an interpreter, and the folder that it needs on LD_LIBRARY_PATH."""
    python, libraries = Path(python).resolve(), folder / "libraries"
    libraries.mkdir(parents=True)
    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", libraries / LIBRARY], check=True)
    for name in ("lib", "include"):
        (folder / name).symlink_to(python.parents[1] / name)
    (folder / "bin").mkdir()
    copy = Path(shutil.copy(python, folder / "bin"))
    patchelf = Path(sys.executable).with_name("patchelf")
    subprocess.run([patchelf, "--add-needed", LIBRARY, copy], check=True)
    assert subprocess.run([copy, "-V"], env={}, capture_output=True).returncode == 127
    return copy, libraries
