"""Builds a wheel with the project's own Dockerfile and `--output type=local`."""

from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.model.cell import docker_platform
from wheelkiln.model.image_result import ImageResult
from wheelkiln.runtime.buildx import DockerBuild
from wheelkiln.steps.cell_build import CellBuild


def build_by_dockerfile(cell_build: CellBuild, builder: ImageResult | None) -> Path:
    """Run the Dockerfile, on the builder image if there is one. Return the wheel's path."""
    target, job_context, wheel = cell_build.target, cell_build.job_context, cell_build.target.wheel
    dockerfile, output = cell_build.source_folder / wheel.dockerfile, cell_build.work / "built"
    if not dockerfile.is_file():
        raise WheelkilnError(
            f"the source has no {wheel.dockerfile}. Correct the wheel's dockerfile."
        )
    job_context.enter("building with its Dockerfile")
    platform = docker_platform(target.cell.platform)
    base = {"BASE_IMAGE": builder.reference(platform)} if builder else {}
    recipe = DockerBuild(
        cell_build.source_folder,
        dockerfile,
        wheel.target,
        wheel.network,
        {**base, **target.build_args},
        wheel.secrets,
        needs_local_images=bool(builder and not builder.digest),
    )
    destination = '"dest=' + str(output).replace('"', '""') + '"'
    options = [f"--platform={platform}", f"--output=type=local,{destination}"]
    cell_build.run_context.docker_build(recipe, options, job_context)
    found = sorted([*output.glob("*.whl"), *output.glob("*/*.whl")])
    if len(found) != 1:
        raise WheelkilnError(
            f"{wheel.dockerfile} gave {len(found)} wheels, and not one. Its last stage, or the "
            "wheel's target, must be `FROM scratch` and hold the cell's wheel alone."
        )
    return found[0]
