"""Running an image's test inside it, as the image's own user and with its own variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..engine.activity import Activity, Outcome
from ..workspace.script import Command, run_script
from ..workspace.shared import Shared
from .graph import Spec
from .tables import test_settings


def run_test(shared: Shared, spec: Spec, reference: str, activity: Activity) -> Outcome:
    assert spec.table.test
    command = spec.table.test.command
    image = shared.require_image(reference, activity)
    image = image._replace(engine=image.engine._replace(user_arguments=()))
    settings = (shared.buildx.local(image.id, activity.log) or {}).get("Config") or {}

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[Command]:
        with shared.open_runtime(image, activity, container_args) as runtime:
            runtime.env = {"PATH": runtime.env["PATH"]}
            folder = Path(settings.get("WorkingDir") or "/")
            yield Command(runtime, ["sh", "-ec", command], dict(runtime.env), folder)

    return run_script(
        shared, activity, command, test_settings(spec.name, spec.table), image, set_up
    )
