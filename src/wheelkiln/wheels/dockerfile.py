"""Having the project's own Dockerfile build a wheel, with `--output type=local`."""

from pathlib import Path

from ..config.cells import docker_platform
from ..errors import WheelkilnError
from ..runtime.buildx import Recipe
from ..workspace.images import Built
from .workbench import Workbench


def build_by_dockerfile(bench: Workbench, builder: Built | None) -> Path:
    target, activity, wheel = bench.target, bench.activity, bench.target.wheel
    dockerfile, output = bench.source_folder / wheel.dockerfile, bench.work / "built"
    if not dockerfile.is_file():
        raise WheelkilnError(
            f"the source has no {wheel.dockerfile}. Correct the wheel's dockerfile."
        )
    activity.enter("building with its Dockerfile")
    platform = docker_platform(target.cell.platform)
    base = {"BASE_IMAGE": builder.reference(platform)} if builder else {}
    recipe = Recipe(
        bench.source_folder,
        dockerfile,
        wheel.target,
        wheel.network,
        {**base, **target.build_args},
        wheel.secrets,
        needs_local_images=bool(builder and not builder.digest),
    )
    destination = '"dest=' + str(output).replace('"', '""') + '"'
    options = [f"--platform={platform}", f"--output=type=local,{destination}"]
    bench.shared.buildx.build(recipe, options, activity.log, activity.warn)
    found = sorted([*output.glob("*.whl"), *output.glob("*/*.whl")])
    if len(found) != 1:
        raise WheelkilnError(
            f"{wheel.dockerfile} gave {len(found)} wheels, and not one. Its last stage, or the "
            "wheel's target, must be `FROM scratch` and hold the cell's wheel alone."
        )
    return found[0]
