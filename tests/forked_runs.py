"""Runs nox or invoke in a fork of a process that has imported wheelkiln already.

Each run is still a process of its own, with its own variables, but it starts most of a second
sooner.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "pytest",  # each fork imports the main script again
        "nox.__main__",
        "wheelkiln.jobs.example.run",
        "wheelkiln.jobs.ext.run",
        "wheelkiln.jobs.merge.run",
        "wheelkiln.jobs.publish.run",
        "wheelkiln.jobs.publish.static_index.folder",
        "wheelkiln.jobs.publish.targets.github_release",
        "wheelkiln.jobs.publish.targets.package_index",
        "wheelkiln.jobs.test.run",
        "wheelkiln.jobs.wheel.make",
        "wheelkiln.jobs.wheel.run",
        "wheelkiln.run.distributed.modes",
        "wheelkiln.run.pipeline",
        "wheelkiln.sessions",
        "wheelkiln.tasks",
    ]
)


class ForkedRun:
    """`python -m ARGV` in the folder `cwd`, with the methods of a `Popen` that tests use."""

    def __init__(self, argv, cwd, env=()):
        self._folder = tempfile.TemporaryDirectory()
        self._streams = [Path(self._folder.name, name) for name in ("stdout", "stderr")]
        for stream in self._streams:
            stream.touch()
        arguments = list(map(str, argv)), cwd, os.environ | dict(env), self._streams
        self._process = _FORKS.Process(target=_run_module, args=arguments)
        self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate
        self.returncode = self.stdout = self.stderr = None

    def wait(self, timeout=None):
        """Wait for the run's end, read its output, and return the run."""
        if self.returncode is None:
            self._process.join(timeout)
            self._process.kill()
            self._process.join()
            self.returncode = self._process.exitcode
            self.stdout, self.stderr = (stream.read_text() for stream in self._streams)
            self._folder.cleanup()
        return self

    @property
    def output(self):
        return self.stdout + self.stderr


def _run_module(argv, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, stream in enumerate(streams, start=1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_APPEND), descriptor)
    if env.keys() & {"PYTHONPATH", "PYTHONIOENCODING"}:
        # Only a Python that is starting reads these.
        os.execv(sys.executable, [sys.executable, "-m", *argv])
    sys.argv = argv
    sys.modules.pop(f"{argv[0]}.__main__", None)
    runpy.run_module(argv[0], run_name="__main__")
