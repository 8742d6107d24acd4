"""Helpers that the golden tests share."""

import json
from pathlib import Path

from support import Project

DATA = Path(__file__).with_name("data")


def read_json(path):
    return json.loads(path.read_text())


def new_project(folder, files):
    """Return a project whose every file is fixed here, so that its commit ids are too."""
    front_ends = {
        "tasks.py": "from wheelkiln.tasks import *\n",
        "noxfile.py": "from wheelkiln import sessions\n\nsessions.register()\n",
    }
    return Project(folder / "project").write(front_ends | files)


def invoke(project, *arguments):
    """Run a task that must succeed, and return the finished process."""
    done = project.invoke(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def field_types(value):
    """Return JSON data with each scalar replaced by the name of its type."""
    if isinstance(value, dict):
        types = {key: field_types(item) for key, item in value.items()}
        # A job that never ran took `0` seconds, which is the same JSON number as `0.0`.
        if types.get("seconds") == "int":
            types["seconds"] = "float"
        return types
    if isinstance(value, list):
        return [field_types(item) for item in value]
    return type(value).__name__
