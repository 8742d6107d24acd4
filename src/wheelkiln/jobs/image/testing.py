"""Runs an image's test inside the image, as its own user and with its own variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelkiln.commands.shell import shell_command
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.jobs.user_script import ScriptCommand, run_script
from wheelkiln.model.results import Outcome

from .graph import ImageSpec
from .tables import test_settings


def run_test(
    run_context: RunContext, spec: ImageSpec, reference: str, job_context: JobContext
) -> Outcome:
    assert spec.table.test
    command = spec.table.test.command
    image = run_context.runtimes.require_image(reference, job_context)
    image = image._replace(engine=image.engine._replace(user_arguments=()))
    settings = (run_context.runtimes.buildx.local(image.id, job_context.log) or {}).get(
        "Config"
    ) or {}

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[ScriptCommand]:
        with run_context.runtimes.open(image, job_context, container_args) as runtime:
            runtime.env = {"PATH": runtime.env["PATH"]}
            folder = Path(settings.get("WorkingDir") or "/")
            env = dict(runtime.env)
            # The plug-in that counts tests is added to the image's own PYTHONPATH.
            variables = dict(text.partition("=")[::2] for text in settings.get("Env") or [])
            env["PYTHONPATH"] = variables.get("PYTHONPATH", "")
            argv = shell_command(runtime, command, folder, runtime.read_small_file)
            yield ScriptCommand(runtime, argv, env, folder)

    return run_script(
        run_context, job_context, command, test_settings(spec.name, spec.table), image, set_up
    )
