"""Running an example's script, in a layer of its own over the project's environment."""

from collections.abc import Iterator
from contextlib import contextmanager

from wheelkiln.buildenv.dev_environment import DevEnvironments
from wheelkiln.buildenv.installation import REDIRECTING_VARIABLES, add_layer
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.buildenv.user_script import ScriptCommand, run_script
from wheelkiln.config.request import repeat_command
from wheelkiln.scheduler.job_context import JobContext, Outcome

from .idle_script import tests_nothing
from .plan import SCRIPT, Example


def run_example(
    run_context: RunContext, places: DevEnvironments, example: Example, job_context: JobContext
) -> Outcome:
    name = f"./{example.name}" if example.name.startswith("-") else example.name
    job_context.repeat = repeat_command(
        "examples", name, [*run_context.request.arch_flags, *run_context.request.runtime_flags]
    )
    folder = run_context.project.root / example.folder
    script = (folder / SCRIPT).read_bytes().decode(errors="replace")
    if tests_nothing(script):
        job_context.warn(f"{example.folder}/{SCRIPT} tests nothing: it runs none of the example")
    if "\r\n" in script:
        job_context.warn(f"{example.folder}/{SCRIPT} has Windows line endings, which bash misreads")
    image = places.image_of(example.place, job_context)

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[ScriptCommand]:
        with places.open(example.place, image, job_context, container_args) as (runtime, base):
            for variable in REDIRECTING_VARIABLES:
                runtime.env.pop(variable, None)
            layer = add_layer(runtime, base, runtime.work / "env")
            path = base.search_path(layer.path / "bin", runtime.env["PATH"])
            env = {"VIRTUAL_ENV": str(layer.path), "PATH": path}
            yield ScriptCommand(runtime, ["bash", SCRIPT], env, folder)

    return run_script(run_context, job_context, SCRIPT, example.settings, image, set_up)
