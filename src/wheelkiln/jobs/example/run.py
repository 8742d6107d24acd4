"""Runs an example's script in its own virtual environment, layered over the project's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from wheelkiln.commands.script_files import check_script_files
from wheelkiln.config.request import repeat_command
from wheelkiln.environments.installation import REDIRECTING_VARIABLES, add_layer
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.jobs.user_script import ScriptCommand, run_script
from wheelkiln.model.results import Outcome
from wheelkiln.repo.examples import EXAMPLE_SCRIPT
from wheelkiln.system.files import read_text

from .example import Example
from .idle_script import is_idle
from .interpreter import read_interpreter


def run_example(
    run_context: RunContext, examples: Mapping[str, Example], job_context: JobContext
) -> Outcome:
    """Run one example's `test_ci.sh` in the example's folder."""
    example, environments = examples[job_context.job.id], run_context.dev_environments
    name = f"./{example.name}" if example.name.startswith("-") else example.name
    job_context.repeat = repeat_command("examples", name, [*run_context.request.build_flags])
    folder = run_context.project.root / example.folder
    script, shown = read_text(folder / EXAMPLE_SCRIPT), f"{example.folder}/{EXAMPLE_SCRIPT}"
    interpreter = read_interpreter(script, shown)
    check_script_files(
        run_context.project.root,
        folder / EXAMPLE_SCRIPT,
        is_shell=interpreter.is_shell,
        is_python=interpreter.is_python,
    )
    image = environments.image_of(example.place, job_context)

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[ScriptCommand]:
        with environments.open(example.place, image, job_context, container_args) as (
            runtime,
            base,
        ):
            for variable in REDIRECTING_VARIABLES:
                runtime.env.pop(variable, None)
            layer = add_layer(runtime, base, runtime.work / "env")
            path = base.search_path(layer.path / "bin", runtime.env["PATH"])
            env = {"VIRTUAL_ENV": str(layer.path), "PATH": path}
            argv = interpreter.command(runtime, EXAMPLE_SCRIPT, script)
            yield ScriptCommand(runtime, argv, env, folder, layer.site)

    outcome = run_script(run_context, job_context, EXAMPLE_SCRIPT, example.settings, image, set_up)
    if outcome.status == "passed" and interpreter.is_shell and is_idle(script):
        detail = f"{shown} tests nothing: it runs none of the example"
        return outcome._replace(status="skipped", detail=detail)
    return outcome
