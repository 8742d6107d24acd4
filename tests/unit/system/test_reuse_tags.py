"""Images' reuse tags don't depend on the compile cache's keys."""

import subprocess
import sys

# The version is set before anything else is imported, as an edit of the source would set it.
PRINT_KEYS = """
import sys
from wheelkiln.launcher import store
store.KEY_VERSION += sys.argv[1]

from pathlib import Path
from wheelkiln.sources.resolve import Source
from wheelkiln.config.project import load_project
from wheelkiln.config.request import Request
from wheelkiln.jobs.image.graph import read_graph
from wheelkiln.jobs.image.lookup import hash_inputs
from wheelkiln.repo.template_fields import read_template_fields

project = load_project(Path.cwd())
[spec] = read_graph(project, read_template_fields(project, Request()), nightly=False)
source = Source(Path.cwd(), None, archived=["Dockerfile"], snapshot=Path.cwd())
print(store.make_key("a"), spec.inputs_tag(hash_inputs(source, spec, None)))
"""


def test_raising_the_compile_caches_key_version_changes_no_reuse_tag(project):
    project.configure("[tool.wheelkiln.images.a]").write({"Dockerfile": "FROM scratch"})

    def keys(suffix):
        argv = [sys.executable, "-c", PRINT_KEYS, suffix]
        return subprocess.check_output(argv, cwd=project.root, text=True).split()

    (cache_key, tag), (raised_key, later_tag) = keys(""), keys("0")
    assert raised_key != cache_key
    assert later_tag == tag and ":wheelkiln-" in tag
