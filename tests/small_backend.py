"""A package with a build backend of its own, which needs no download and runs in a moment."""

import json
import textwrap

BACKEND = """
import json, os, zipfile
from pathlib import Path

INFO = {{
    "METADATA": "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n",
    "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
}}

def get_requires_for_build_wheel(config_settings=None):
    return {asks_for!r}

def build_wheel(folder, config_settings=None, metadata_directory=None):
    {before}
    files = {{str(path): path.read_bytes() for path in Path("tiny").glob("*.*")}}
    files.update((f"tiny-1.0.dist-info/{{name}}", text) for name, text in INFO.items())
    record = "tiny-1.0.dist-info/RECORD"
    files[record] = "".join(f"{{name}},,\\n" for name in [*files, record])
    with zipfile.ZipFile(f"{{folder}}/tiny-1.0-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return "tiny-1.0-py3-none-any.whl"
"""


def backend_files(before="", table="", requires=(), asks_for=()):
    """Return the files of the package `tiny`. Its build runs the statement `before` first."""
    system = f"""
        [build-system]
        requires = {json.dumps(list(requires))}
        build-backend = "backend"
        backend-path = ["."]
    """
    return {
        "pyproject.toml": textwrap.dedent(system) + textwrap.dedent(table),
        "backend.py": BACKEND.format(before=before, asks_for=list(asks_for)),
        "tiny/__init__.py": "",
    }
