"""Runs an example's script in its own virtual environment, layered over the project's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from wheelkiln.commands.script_files import check_script_files
from wheelkiln.config.project import examples_root
from wheelkiln.config.request import repeat_command
from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.environments.installation import REDIRECTING_VARIABLES, add_layer
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.jobs.user_script import ScriptCommand, run_script
from wheelkiln.matrix.places import Place
from wheelkiln.model.results import Outcome
from wheelkiln.repo.examples import EXAMPLE_SCRIPT

from .interpreter import is_idle, read_interpreter


def run_example(
    run_context: RunContext,
    place: Place,
    settings: Mapping[str, ScriptSettings],
    job_context: JobContext,
) -> Outcome:
    """Run one example's `test_ci.sh` in the example's folder. `settings` has each example's."""
    name, project = job_context.job.name, run_context.project
    argument = f"./{name}" if name.startswith("-") else name
    job_context.repeat = repeat_command("examples", argument, run_context.request.build_flags)

    shown = f"{examples_root(project.config)}{name}/{EXAMPLE_SCRIPT}"
    path = project.root / shown
    script = path.read_bytes().decode("utf-8-sig", "replace")
    interpreter = read_interpreter(script, shown)
    check_script_files(
        project.root, path, is_shell=interpreter.is_shell, is_python=interpreter.is_python
    )
    environments = run_context.dev_environments
    image = environments.image_of(place, job_context)

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[ScriptCommand]:
        with environments.open(place, image, job_context, container_args) as (runtime, base):
            for variable in REDIRECTING_VARIABLES:
                runtime.env.pop(variable, None)
            layer = add_layer(runtime, base, runtime.work / "env")
            search_path = base.search_path(layer.path / "bin", runtime.env["PATH"])
            env = {"VIRTUAL_ENV": str(layer.path), "PATH": search_path}
            argv = interpreter.command(runtime, EXAMPLE_SCRIPT, script)
            yield ScriptCommand(runtime, argv, env, path.parent, layer.site)

    outcome = run_script(run_context, job_context, EXAMPLE_SCRIPT, settings[name], image, set_up)
    if outcome.status == "passed" and interpreter.is_shell and is_idle(script):
        detail = f"{shown} tests nothing: it runs none of the example"
        return outcome._replace(status="skipped", detail=detail)
    return outcome
