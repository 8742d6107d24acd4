"""A Python that needs LD_LIBRARY_PATH can start itself, and passes no other library on."""

import os
import subprocess
import sys

from linked_python import LIBRARY, needing_library_path

from wheelkiln.system import process
from wheelkiln.system.log import Log

CHILD = """
import os
for folder in os.environ["LD_LIBRARY_PATH"].split(":"):
    print(os.listdir(folder) if os.path.isdir(folder) else folder)
"""
PARENT = f"""
import sys
from wheelkiln.system import process
from wheelkiln.system.log import Log

argv = [sys.executable, "-c", {CHILD!r}]
print(process.run(argv, Log(), "", env={{}}).output.strip())
print(process.run(argv, Log(), "", env={{"LD_LIBRARY_PATH": "/own"}}, timeout=60).output.strip())
"""


def test_children_get_only_the_libraries_that_python_needs(tmp_path):
    python, libraries = needing_library_path(sys.executable, tmp_path / "my python")
    (libraries / "libof-the-user.so").touch()
    env = {"LD_LIBRARY_PATH": str(libraries), "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([python, "-c", PARENT], env=os.environ | env, text=True)
    assert output.splitlines() == [str([LIBRARY]), "/own", str([LIBRARY])]


def test_another_python_passes_nothing_on(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "LD_LIBRARY_PATH" not in process.run(["/usr/bin/env"], Log(), "", env={}).output
