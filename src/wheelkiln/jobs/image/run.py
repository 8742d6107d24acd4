"""Runs image jobs: reuses what exists, builds the rest, and moves the tags by digest."""

import re
import threading
from collections.abc import Mapping, Sequence

from wheelkiln.config.request import repeat_command
from wheelkiln.config.templates import TemplateFields
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.model.cell import docker_platform
from wheelkiln.model.image_result import ImageResult, part_id
from wheelkiln.model.results import ImageSummary, Outcome
from wheelkiln.runtime.engines import Unavailable
from wheelkiln.sources.resolve import Source
from wheelkiln.system.log import Log
from wheelkiln.wheels.gate import require_shippable

from .build import ImageBuild
from .graph import ImageSpec
from .lookup import find_by_commit, hash_inputs, inputs_tag, with_bases
from .references import parse_reference
from .tables import dockerfile_of, input_paths, native_platform, watched_paths, where_of
from .testing import run_test


class ImageJobs:
    """Runs the image jobs of one run, and their tests."""

    def __init__(
        self,
        run_context: RunContext,
        specs: Mapping[str, ImageSpec],
        wheel_ids: Mapping[str, Sequence[str]],
        fields: TemplateFields,
        *,
        pushes: bool,
        nightly: bool,
    ) -> None:
        self._specs = specs
        self._wheel_ids = wheel_ids
        """The wheel jobs whose files each image takes, by its id."""
        self._nightly = nightly
        self._run_context = run_context
        self._fields = fields
        self._pushes = pushes
        self._only_platform = run_context.request.distribution.platform
        self._resolving = threading.Lock()
        self._outside: dict[str, ImageResult] = {}

    def run(self, job_context: JobContext) -> Outcome:
        """Run an image job, or an image's test."""
        job = job_context.job
        spec = self._specs[job.verifies or job.id]
        job_context.repeat = self._repeat(spec)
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
        job_context.details.image = self._describe(built, job_context, reused=reused)
        # A base that is only needed keeps its tags where they are.
        is_only_needed = reused and job_context.job.conditional
        if not (spec.table.test or is_only_needed or self._only_platform):
            self._move_tags(spec, job_context)
        shown = built.reference(next(iter(built.local), ""))
        if reused:
            return Outcome(
                "skipped", f"{'given' if spec.given else 'reused'} {shown}", up_to_date=True
            )
        return Outcome("passed", f"{'pushed' if built.digest else 'built'} {shown}")

    def _test(self, spec: ImageSpec, job_context: JobContext) -> Outcome:
        """Run an image's test, and give the image its tags if the test passes."""
        if not (spec.given or native_platform() in spec.platforms):
            return Outcome("skipped", f"the image is not for {native_platform()}; no tag has moved")
        reference = self._run_context.images[spec.id].reference(native_platform())
        outcome = run_test(self._run_context, spec, reference, job_context)
        if outcome.status == "passed":
            self._move_tags(spec, job_context)
        return outcome

    def _obtain(self, spec: ImageSpec, job_context: JobContext) -> tuple[ImageResult, bool]:
        """Return the image from the engine, the registry or a build, and whether it was reused."""
        run_context, buildx, log = (
            self._run_context,
            self._run_context.runtimes.buildx,
            job_context.log,
        )
        source = run_context.sources.frozen(self._source(spec), run_context.folder)
        assert source.snapshot
        if not (source.snapshot / source.subdirectory / dockerfile_of(spec.table)).is_file():
            raise WheelkilnError(
                f"there is no {dockerfile_of(spec.table)}, or git ignores it. Correct the context "
                f"or the dockerfile of {where_of(spec.name)}."
            )
        bases = {arg: self._from_outside(name, job_context) for arg, name in spec.outside.items()}
        if spec.base:
            bases["BASE_IMAGE"] = run_context.images[spec.base.id]
        wheels = [
            run_context.wheels[id] for id in job_context.job.needs if id in run_context.wheels
        ]
        others = [{argument: base.identity for argument, base in sorted(bases.items())}]
        date = self._fields.fields["date"]() if self._nightly else None
        inputs = hash_inputs(source, spec, [others, [w.sha256 for w in wheels], date])
        pushes = self._pushes and not spec.is_local
        if pushes:
            self._require_shippable(spec)
        elsewhere = self._built_elsewhere(spec, inputs, pushes=pushes)
        local = {
            platform: inputs_tag(spec, inputs, platform)
            for platform in spec.platforms
            if self._only_platform in (None, platform) and platform not in elsewhere
        }
        if run_context.request.push and spec.is_local and not self._serves_other_jobs(spec):
            problem = f"{spec.name} is not pushed: {where_of(spec.name)} names no repository."
            run_context.accept("unpushed-image", problem, job_context)
        missing = [platform for platform, tag in local.items() if not buildx.local(tag, log)]
        if (missing or pushes) and (digest := self._in_registry(spec, inputs, pushes, job_context)):
            return ImageResult(spec.repository, inputs, digest), True
        build = ImageBuild(run_context, spec, source, inputs, job_context)
        # An image to push is always built now, since a pull request may have made the local copy.
        for platform in local if pushes else missing:
            files = [
                run_context.wheelhouse.folder / wheel.file
                for wheel in wheels
                if platform == docker_platform(wheel.cell["platform"])
            ]
            build.run(platform, bases, files, pushes=pushes)
        if not pushes:
            return ImageResult(spec.repository, inputs, local=local), not missing
        job_context.enter("pushing")
        digests = elsewhere | {p: self._push(spec, tag, p, build, log) for p, tag in local.items()}
        return ImageResult(spec.repository, inputs, self._join(spec, inputs, digests, log)), False

    def _built_elsewhere(self, spec: ImageSpec, inputs: str, *, pushes: bool) -> dict[str, str]:
        """Return the digest of each platform that another runner of this run has built."""
        parts = {p: self._run_context.images.get(part_id(spec.id, p)) for p in spec.platforms}
        return {
            platform: part.digest
            for platform, part in parts.items()
            if part and part.identity == inputs and (pushes or platform != native_platform())
        }

    def _source(self, spec: ImageSpec) -> Source:
        has_git = ".git" in (spec.table.paths or [])
        return self._run_context.sources.of_project(input_paths(spec.table), has_git=has_git)

    def _serves_other_jobs(self, spec: ImageSpec) -> bool:
        """Return whether an image is the base of another, or the builder of a wheel."""
        wheels = self._run_context.project.config.wheels.values()
        bases = {other.base.name for other in self._specs.values() if other.base}
        return spec.name in bases or any(wheel.builder == spec.name for wheel in wheels)

    def _require_shippable(self, spec: ImageSpec) -> None:
        """Ask the gate about an image, the images that it is built on, and all their wheels."""
        run_context = self._run_context
        uncommitted, wheels = {}, []
        for image in (image for image in with_bases(spec) if not image.given):
            files = run_context.sources.of_project(watched_paths(image.table)).tree
            assert files
            uncommitted[image.name] = [files.pattern_path(name) for name in files.uncommitted]
            for id in self._wheel_ids.get(image.id, ()):
                if entry := run_context.wheels.get(id):
                    wheels.append((run_context.wheelhouse.folder / entry.file, entry))
        require_shippable(run_context.project, wheels, images=uncommitted)

    def _in_registry(
        self, spec: ImageSpec, inputs: str, pushes: bool, job_context: JobContext
    ) -> str | None:
        """Return the digest of a usable image in the registry, if there is one."""
        run_context = self._run_context
        if spec.is_local:
            return None
        job_context.enter("asking the registry")
        try:
            found = run_context.runtimes.buildx.remote(
                inputs_tag(spec, inputs), job_context.log, patient=pushes
            )
            as_usual = not (self._nightly or self._fields.chosen.keys() & spec.inputs)
            if not found and job_context.job.conditional and as_usual:
                found = find_by_commit(
                    run_context.project, run_context.runtimes.buildx, spec, inputs, job_context.log
                )
        except Unavailable as problem:
            # Some registries refuse to say that a repository doesn't exist yet. A push will tell.
            job_context.note(f"nothing is reused from {spec.repository}: {problem}")
            return None
        return found.digest if found else None

    def _push(self, spec: ImageSpec, tag: str, platform: str, build: ImageBuild, log: Log) -> str:
        """Push one platform's image, and return its digest."""
        buildx = self._run_context.runtimes.buildx
        output = buildx.docker(log, f"pushing {tag}", "push", "--", tag)
        digest: str = re.findall(r"digest: (sha256:\w{64})", output)[-1]
        if build.wants_cache_tag:
            buildx.point([build.cache_tag(platform)], [f"{spec.repository}@{digest}"], log)
        return digest

    def _join(self, spec: ImageSpec, inputs: str, digests: Mapping[str, str], log: Log) -> str:
        """Make one image of the platforms' images, and return its digest."""
        if self._only_platform:
            return digests[self._only_platform]
        buildx = self._run_context.runtimes.buildx
        parts = [f"{spec.repository}@{digests[platform]}" for platform in spec.platforms]
        if len(parts) > 1:
            buildx.point([inputs_tag(spec, inputs)], parts, log)
        found = buildx.remote(inputs_tag(spec, inputs), log)
        if found is None:
            raise WheelkilnError(f"the registry took {inputs_tag(spec, inputs)}, and lacks it now.")
        return found.digest

    def _move_tags(self, spec: ImageSpec, job_context: JobContext) -> None:
        """Point the image's tags at it: in the registry when pushing, else in the engine."""
        buildx, log, built = (
            self._run_context.runtimes.buildx,
            job_context.log,
            self._run_context.images[spec.id],
        )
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
        with self._resolving:
            if name not in self._outside:
                self._outside[name] = self._resolve(name, job_context)
        built = self._outside[name]
        if built.digest:
            job_context.details.pins[name] = built.reference("")
        return built

    def _resolve(self, name: str, job_context: JobContext) -> ImageResult:
        """Pin an image. As in Docker, the engine's copy wins, except in a nightly."""
        buildx, log = self._run_context.runtimes.buildx, job_context.log
        reference = parse_reference(self._fields.pins.get(name, name))
        repository, digest = reference.repository, reference.digest
        if not digest and (local := buildx.local(name, log)):
            short = repository.removeprefix("docker.io/").removeprefix("library/")
            known = [text for text in local["RepoDigests"] or [] if text.startswith(f"{short}@")]
            # The containerd store gives a digest to an image that no registry has, too.
            is_in_doubt = buildx.engine(log).has_containerd_store
            if not known or (is_in_doubt and not self._exists(known[0], log)):
                return ImageResult(repository, local["Id"], local={"": name})
            digest = "" if self._nightly else known[0].partition("@")[2]
        if not digest:
            found = buildx.remote(name, log)
            if found is None:
                raise WheelkilnError(f"there is no image {name}. Check its name and its tag.")
            digest = found.digest
        return ImageResult(repository, digest, digest)

    def _exists(self, name: str, log: Log) -> bool:
        """Return whether a registry can be seen to have an image."""
        try:
            return self._run_context.runtimes.buildx.remote(name, log, patient=False) is not None
        except Unavailable:
            return False

    def _describe(
        self, built: ImageResult, job_context: JobContext, *, reused: bool
    ) -> ImageSummary:
        buildx, log = self._run_context.runtimes.buildx, job_context.log
        if built.digest:
            size = buildx.compressed_size(built.repository, built.digest, log)
            return ImageSummary(digest=built.digest, size=size, reused=reused)
        local = buildx.local(next(iter(built.local.values())), log) or {}
        return ImageSummary(
            digest=None, id=local.get("Id"), size=local.get("Size", 0), reused=reused
        )

    def _repeat(self, spec: ImageSpec) -> str:
        chosen = [("set", f"{name}={value}") for name, value in self._fields.chosen.items()]
        return repeat_command("images", spec.name, chosen)
