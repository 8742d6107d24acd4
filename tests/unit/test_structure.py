"""Rules about the source that import-linter can't express."""

import subprocess
import sys

from support import REPOSITORY


def test_the_launcher_needs_only_the_standard_library():
    package = REPOSITORY / "src/wheelkiln"
    script = f"import sys; sys.path.append({str(package)!r}); import launcher.main"
    assert subprocess.run([sys.executable, "-I", "-S", "-c", script]).returncode == 0
