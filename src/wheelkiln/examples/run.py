"""Running an example's script, in a layer of its own over the project's environment."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..config.request import repeat_command
from ..engine.activity import Activity, Outcome
from ..workspace.installation import REDIRECTING_VARIABLES, add_layer
from ..workspace.places import Places
from ..workspace.script import Command, run_script
from ..workspace.shared import Shared
from .hollow import is_hollow
from .plan import SCRIPT, Example


def run_example(shared: Shared, places: Places, example: Example, activity: Activity) -> Outcome:
    name = f"./{example.name}" if example.name.startswith("-") else example.name
    activity.repeat = repeat_command(
        "examples", name, [*shared.request.arch_flags, *shared.request.runtime_flags]
    )
    folder = shared.project.root / example.folder
    script = (folder / SCRIPT).read_bytes().decode(errors="replace")
    if is_hollow(script):
        activity.warn(f"{example.folder}/{SCRIPT} tests nothing: it runs none of the example")
    if "\r\n" in script:
        activity.warn(f"{example.folder}/{SCRIPT} has Windows line endings, which bash misreads")
    image = places.image_of(example.place, activity)

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[Command]:
        with places.open(example.place, image, activity, container_args) as (runtime, base):
            for variable in REDIRECTING_VARIABLES:
                runtime.env.pop(variable, None)
            layer = add_layer(runtime, base, runtime.work / "env")
            path = base.search_path(layer.path / "bin", runtime.env["PATH"])
            env = {"VIRTUAL_ENV": str(layer.path), "PATH": path}
            yield Command(runtime, ["bash", SCRIPT], env, folder)

    return run_script(shared, activity, SCRIPT, example.settings, image, set_up)
