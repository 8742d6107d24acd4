"""Runs image jobs: reuses what exists, builds the rest, and moves the tags by digest."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheelkiln.commands.shell import shell_command
from wheelkiln.config.request import repeat_command
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.base import PlanContext
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.jobs.user_script import ScriptCommand, run_script
from wheelkiln.model.cell import docker_platform
from wheelkiln.model.image_result import ImageResult, part_id
from wheelkiln.model.results import ImageSummary, Outcome
from wheelkiln.runtime.engines import Unavailable
from wheelkiln.system.log import Log
from wheelkiln.wheels.gate import require_shippable
from wheelkiln.wheels.manifest import ManifestEntry

from .build import ImageBuild
from .graph import ImageSpec
from .lookup import find_by_commit, hash_inputs, pin_image
from .tables import (
    dockerfile_of,
    input_paths,
    native_platform,
    test_settings,
    watched_paths,
    where_of,
)


class ImageJobs:
    """Runs the image jobs of one run, and their tests."""

    def __init__(
        self,
        run_context: RunContext,
        plan_context: PlanContext,
        specs: Mapping[str, ImageSpec],
        wheel_ids: Mapping[str, Sequence[str]],
        pushes: bool,
    ) -> None:
        self._run_context = run_context
        self._buildx = run_context.runtimes.buildx
        self._only_platform = run_context.request.distribution.platform
        self._fields = plan_context.fields
        self._nightly = plan_context.is_nightly
        self._specs = specs
        self._wheel_ids = wheel_ids
        """The wheel jobs whose files each image takes, by its id."""
        self._pushes = pushes
        self._pinning = threading.Lock()
        self._outside: dict[str, ImageResult] = {}

    def run(self, job_context: JobContext) -> Outcome:
        """Run an image job, or an image's test."""
        job = job_context.job
        spec = self._specs[job.verifies or job.id]
        chosen = [("set", f"{name}={value}") for name, value in self._fields.chosen.items()]
        job_context.repeat = repeat_command("images", spec.name, chosen)
        return self._test(spec, job_context) if job.verifies else self._provide(spec, job_context)

    def _provide(self, spec: ImageSpec, job_context: JobContext) -> Outcome:
        """Reuse or build an image. It gets its tags now only if it has no test."""
        if spec.problem:
            raise WheelkilnError(spec.problem)
        if spec.given:
            built, reused = self._from_outside(spec.given, job_context), True
        else:
            built, reused = self._obtain(spec, job_context)
        self._run_context.images[spec.id] = built
        job_context.details.image = self._describe(built, job_context.log, reused=reused)

        # A base that is only needed keeps its tags where they are.
        is_only_needed = reused and job_context.job.conditional
        if not (spec.table.test or is_only_needed or self._only_platform):
            self._move_tags(spec, job_context)
        shown = built.reference(next(iter(built.local), ""))
        if reused:
            detail = f"{'given' if spec.given else 'reused'} {shown}"
            return Outcome("skipped", detail, up_to_date=True)
        return Outcome("passed", f"{'pushed' if built.digest else 'built'} {shown}")

    def _test(self, spec: ImageSpec, job_context: JobContext) -> Outcome:
        """Run an image's test, and give the image its tags if the test passes."""
        if not (spec.given or native_platform() in spec.platforms):
            return Outcome("skipped", f"the image is not for {native_platform()}; no tag has moved")
        assert spec.table.test
        command, runtimes = spec.table.test.command, self._run_context.runtimes
        reference = self._run_context.images[spec.id].reference(native_platform())

        # It runs as the image's own user, in the image's folder, and with the image's variables.
        image = runtimes.require_image(reference, job_context)
        image = image._replace(engine=image.engine._replace(user_arguments=()))
        described = self._buildx.local(image.id, job_context.log) or {}
        config = described.get("Config") or {}
        folder = Path(config.get("WorkingDir") or "/")
        variables = dict(text.partition("=")[::2] for text in config.get("Env") or [])

        @contextmanager
        def set_up(container_args: list[str]) -> Iterator[ScriptCommand]:
            with runtimes.open(image, job_context, container_args) as runtime:
                runtime.env = {"PATH": runtime.env["PATH"]}
                # The plug-in that counts tests is added to the image's own PYTHONPATH.
                env = {**runtime.env, "PYTHONPATH": variables.get("PYTHONPATH", "")}
                argv = shell_command(runtime, command, folder, runtime.read_small_file)
                yield ScriptCommand(runtime, argv, env, folder)

        settings = test_settings(spec.name, spec.table)
        outcome = run_script(self._run_context, job_context, command, settings, image, set_up)
        if outcome.status == "passed":
            self._move_tags(spec, job_context)
        return outcome

    def _obtain(self, spec: ImageSpec, job_context: JobContext) -> tuple[ImageResult, bool]:
        """Return the image from the engine, the registry or a build, and whether it was reused."""
        build, pushes = self._prepare(spec, job_context), self._pushes and not spec.is_local
        inputs, log = build.inputs, job_context.log
        if pushes:
            self._require_shippable(spec)
        if self._run_context.request.push and spec.is_local and not self._serves_other_jobs(spec):
            problem = f"{spec.name} is not pushed: {where_of(spec.name)} names no repository."
            self._run_context.accept("unpushed-image", problem, job_context)

        digests = self._built_elsewhere(spec, inputs, pushes=pushes)
        local = {
            platform: spec.inputs_tag(inputs, platform)
            for platform in spec.platforms
            if self._only_platform in (None, platform) and platform not in digests
        }
        missing = [platform for platform, tag in local.items() if not self._buildx.local(tag, log)]
        if (missing or pushes) and (digest := self._in_registry(spec, inputs, job_context)):
            return ImageResult(spec.repository, inputs, digest), True

        # An image to push is always built now, since a pull request may have made the local copy.
        for platform in local if pushes else missing:
            wheels = self._wheels(spec)
            own = [path for path, w in wheels if docker_platform(w.cell["platform"]) == platform]
            build.run(platform, own, pushes=pushes)
        if not pushes:
            return ImageResult(spec.repository, inputs, local=local), not missing

        job_context.enter("pushing")
        digests |= {platform: build.push(platform) for platform in local}
        digest = digests[self._only_platform] if self._only_platform else build.join(digests)
        return ImageResult(spec.repository, inputs, digest), False

    def _prepare(self, spec: ImageSpec, job_context: JobContext) -> ImageBuild:
        """Gather all that an image is made from, and hash it."""
        run_context, table = self._run_context, spec.table
        has_git = ".git" in (table.paths or [])
        source = run_context.sources.of_project(input_paths(table), has_git=has_git)
        source = run_context.sources.frozen(source, run_context.folder)
        assert source.snapshot
        if not (source.snapshot / source.subdirectory / dockerfile_of(table)).is_file():
            raise WheelkilnError(
                f"there is no {dockerfile_of(table)}, or git ignores it. Correct the context "
                f"or the dockerfile of {where_of(spec.name)}."
            )

        bases = {arg: self._from_outside(name, job_context) for arg, name in spec.outside.items()}
        if spec.base:
            bases["BASE_IMAGE"] = run_context.images[spec.base.id]
        identities = {argument: base.identity for argument, base in sorted(bases.items())}
        wheels = [entry.sha256 for _, entry in self._wheels(spec)]
        date = self._fields.fields["date"]() if self._nightly else None
        inputs = hash_inputs(source, spec, [[identities], wheels, date])
        return ImageBuild(run_context, job_context, spec, source, inputs, bases)

    def _wheels(self, spec: ImageSpec) -> list[tuple[Path, ManifestEntry]]:
        """Return the path and the entry of each wheel of this run that an image takes."""
        built, folder = self._run_context.wheels, self._run_context.wheelhouse.folder
        entries = [built[id] for id in self._wheel_ids.get(spec.id, ()) if id in built]
        return [(folder / entry.file, entry) for entry in entries]

    def _built_elsewhere(self, spec: ImageSpec, inputs: str, *, pushes: bool) -> dict[str, str]:
        """Return the digest of each platform that another runner of this run has built."""
        parts = {p: self._run_context.images.get(part_id(spec.id, p)) for p in spec.platforms}
        return {
            platform: part.digest
            for platform, part in parts.items()
            if part and part.identity == inputs and (pushes or platform != native_platform())
        }

    def _serves_other_jobs(self, spec: ImageSpec) -> bool:
        """Return whether an image is the base of another, or the builder of a wheel."""
        wheels = self._run_context.project.config.wheels.values()
        bases = {other.base.name for other in self._specs.values() if other.base}
        return spec.name in bases or any(wheel.builder == spec.name for wheel in wheels)

    def _require_shippable(self, spec: ImageSpec) -> None:
        """Ask the gate about an image, the images that it is built on, and all their wheels."""
        run_context = self._run_context
        uncommitted, wheels = {}, []
        for image in (image for image in spec.with_bases() if not image.given):
            files = run_context.sources.of_project(watched_paths(image.table)).tree
            assert files
            uncommitted[image.name] = [files.pattern_path(name) for name in files.uncommitted]
            wheels += self._wheels(image)
        require_shippable(run_context.project, wheels, images=uncommitted)

    def _in_registry(self, spec: ImageSpec, inputs: str, job_context: JobContext) -> str | None:
        """Return the digest of a usable image in the registry, if there is one."""
        if spec.is_local:
            return None
        job_context.enter("asking the registry")
        project, log = self._run_context.project, job_context.log
        as_usual = not (self._nightly or self._fields.chosen.keys() & spec.inputs)
        try:
            found = self._buildx.remote(spec.inputs_tag(inputs), log, patient=self._pushes)
            if not found and job_context.job.conditional and as_usual:
                found = find_by_commit(project, self._buildx, spec, inputs, log)
        except Unavailable as problem:
            # Some registries refuse to say that a repository doesn't exist yet. A push will tell.
            job_context.note(f"nothing is reused from {spec.repository}: {problem}")
            return None
        return found.digest if found else None

    def _move_tags(self, spec: ImageSpec, job_context: JobContext) -> None:
        """Point the image's tags at it: in the registry when pushing, else in the engine."""
        buildx, log, built = self._buildx, job_context.log, self._run_context.images[spec.id]
        if spec.given:
            return
        job_context.enter("tagging")
        platform = native_platform() if native_platform() in spec.platforms else spec.platforms[0]
        source = built.reference(platform)
        if self._pushes and built.digest:
            self._require_shippable(spec)
            buildx.point(spec.references, [source], log)
            job_context.details.pushed = spec.references
            return

        if not buildx.local(source, log):
            if not self._run_context.request.names:
                job_context.note(f"{spec.name} is in the registry; name it to have it pulled")
                return
            buildx.docker(log, f"pulling {source}", "pull", f"--platform={platform}", "--", source)
        for reference in spec.references:
            buildx.docker(log, f"tagging {reference}", "tag", "--", source, reference)

    def _from_outside(self, name: str, job_context: JobContext) -> ImageResult:
        """Return an image from elsewhere, pinned to one digest for the whole run."""
        pinned, log = self._fields.pins.get(name, name), job_context.log
        with self._pinning:
            if name not in self._outside:
                self._outside[name] = pin_image(self._buildx, pinned, log, nightly=self._nightly)
        built = self._outside[name]
        if built.digest:
            job_context.details.pins[name] = built.reference("")
        return built

    def _describe(self, built: ImageResult, log: Log, *, reused: bool) -> ImageSummary:
        if built.digest:
            size = self._buildx.compressed_size(built.repository, built.digest, log)
            return ImageSummary(digest=built.digest, size=size, reused=reused)
        local = self._buildx.local(next(iter(built.local.values())), log) or {}
        id, size = local.get("Id"), local.get("Size", 0)
        return ImageSummary(digest=None, id=id, size=size, reused=reused)
