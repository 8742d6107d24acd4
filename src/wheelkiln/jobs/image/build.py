"""Builds one image, one platform at a time."""

import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from wheelkiln.config.project import parse_size
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.model.image_result import ImageResult
from wheelkiln.repo.git import commit_of, git_line
from wheelkiln.runtime.buildx import DockerBuild
from wheelkiln.sources.left_out import advice_on_inputs
from wheelkiln.sources.resolve import Source
from wheelkiln.system import process
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.process import CommandFailed
from wheelkiln.system.units import size

from .graph import CACHE_KEY_LENGTH, ImageSpec
from .lookup import INPUTS_LABEL, REVISION_LABEL, inputs_tag
from .tables import dockerfile_of, where_of

# Layers are downloaded, and then unpacked to over twice their size.
_GROWTH = 3


class ImageBuild:
    """The build of one image cell. `inputs` is the hash that names the result."""

    def __init__(
        self,
        run_context: RunContext,
        spec: ImageSpec,
        source: Source,
        inputs: str,
        job_context: JobContext,
    ) -> None:
        self._run_context = run_context
        self._spec = spec
        self._source = source
        self._inputs = inputs
        self._job_context = job_context
        self._fell_back = False

    def run(
        self, platform: str, bases: Mapping[str, ImageResult], wheels: list[Path], *, pushes: bool
    ) -> None:
        """Build the image for one platform, and load it into the engine."""
        spec, table, job_context = self._spec, self._spec.table, self._job_context
        if any(not (b.digest or b.local.keys() & {platform, ""}) for b in bases.values()):
            raise WheelkilnError(f"it failed on the runner for {platform}. See that runner's log.")
        self._warn_of_a_full_disk(bases)
        job_context.enter(f"building for {platform}" if len(spec.platforms) > 1 else "building")
        options = ["--load", f"--platform={platform}"]
        options.append(f"--tag={inputs_tag(spec, self._inputs, platform)}")
        options += [f"--label={name}={value}" for name, value in self._labels(bases).items()]
        options += [f"--cache-from=type=registry,ref={ref}" for ref in self._caches(platform)]
        inline = [] if table.cache == "none" else ["--cache-to=type=inline"]
        with self._context(wheels) as (context, dockerfile):
            images = {argument: base.reference(platform) for argument, base in bases.items()}
            is_local = any(not base.digest for base in bases.values())
            arguments = {**images, **spec.arguments}
            recipe = DockerBuild(
                context, dockerfile, table.target, table.network, arguments, table.secrets, is_local
            )

            def build(cache: list[str]) -> None:
                self._run_context.docker_build(recipe, options + cache, job_context)

            if not (table.cache == "registry" and pushes):
                return build(inline)
            try:
                return build([f"--cache-to=type=registry,mode=max,ref={self.cache_tag(platform)}"])
            except CommandFailed as failure:
                if "Cache export is not supported" not in failure.output:
                    raise
            job_context.warn("this builder can't write a registry cache, so an inline one is used")
            self._fell_back = True
            return build(inline)

    @property
    def wants_cache_tag(self) -> bool:
        """Whether the pushed image must also get its `cache_tag`.

        An inline cache is found through an image, whose usual tag may change with each commit.
        """
        table = self._spec.table
        return self._fell_back or (table.cache == "inline" and bool(table.cache_key))

    def cache_tag(self, platform: str) -> str:
        """Return the tag under which this cell's layer cache is kept."""
        spec = self._spec
        key = (spec.cache_key or spec.tag)[:CACHE_KEY_LENGTH]
        return f"{spec.repository}:cache-{key}-{platform.removeprefix('linux/')}"

    def _caches(self, platform: str) -> list[str]:
        """Return the references to take cached layers from."""
        spec = self._spec
        if spec.is_local or spec.table.cache == "none":
            return [*spec.cache_from]
        keyed = spec.table.cache == "registry" or spec.cache_key
        return [*spec.cache_from, *([self.cache_tag(platform)] if keyed else spec.references)]

    def _labels(self, bases: Mapping[str, ImageResult]) -> dict[str, str]:
        spec, root = self._spec, self._run_context.project.root
        origin = git_line(root, "remote", "get-url", "origin") or ""
        # Whatever precedes the host may be a token.
        source = re.fullmatch(
            r"(?:https://(?:[^/]*@)?|(?:ssh://)?git@)([^/:@]+)[:/]([^?#]+?)(?:\.git)?", origin
        )
        base = bases.get("BASE_IMAGE")
        oci = {
            "title": spec.name,
            "version": spec.tag,
            "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "source": f"https://{source[1]}/{source[2]}" if source else "",
            "base.name": base.repository if base else "",
            "base.digest": base.digest if base else "",
        }
        # Empty labels are set too, or the image would inherit its base's values.
        labels = {f"org.opencontainers.image.{name}": value for name, value in oci.items()}
        labels[REVISION_LABEL] = commit_of(root, "HEAD") or ""
        return {**labels, **spec.labels, INPUTS_LABEL: self._inputs}

    @contextmanager
    def _context(self, wheels: list[Path]) -> Iterator[tuple[Path, Path]]:
        """Yield the build context and the Dockerfile, in a copy of the image's inputs.

        An image that takes wheels finds just those in the context's `wheelhouse`.
        """
        table, source, log = self._spec.table, self._source, self._job_context.log
        if not (self._run_context.project.root / table.context).is_dir():
            raise WheelkilnError(
                f"{where_of(self._spec.name)}.context: there is no {table.context}."
            )
        copy, start = self._run_context.folder / self._spec.id, log.size()
        try:
            root = source.stage(copy, log)
            context, dockerfile = root / table.context, root / dockerfile_of(table)
            context.mkdir(parents=True, exist_ok=True)
            if wheels:
                _add_wheels(wheels, context, dockerfile)
            yield context, dockerfile
        except CommandFailed as failure:
            assert source.tree
            advice = advice_on_inputs(
                source.tree, copy, log.read_from(start), where_of(self._spec.name)
            )
            raise WheelkilnError("\n".join([str(failure), *advice])) from None
        finally:
            remove_tree(copy)

    def _warn_of_a_full_disk(self, bases: Mapping[str, ImageResult]) -> None:
        buildx, log, table = (
            self._run_context.runtimes.buildx,
            self._job_context.log,
            self._spec.table,
        )
        to_pull = [b for b in bases.values() if b.digest and not buildx.local(b.reference(""), log)]
        need = parse_size(table.disk or "0", "disk") or _GROWTH * sum(
            buildx.compressed_size(base.repository, base.digest, log) for base in to_pull
        )
        argv = [buildx.engine(log).program, "info", "--format={{.DockerRootDir}}"]
        # Under Docker Desktop, that folder is in a virtual machine.
        with suppress(OSError):
            free = shutil.disk_usage(process.query(argv).output.strip()).free if need else 0
            if need > free:
                self._job_context.warn(
                    f"{self._spec.name} needs about {size(need)}, and Docker's disk has "
                    f"{size(free)} free. `docker system prune` makes room."
                )


def _add_wheels(wheels: list[Path], context: Path, dockerfile: Path) -> None:
    """Copy wheels into a context, and keep its ignore file from leaving them out."""
    (context / "wheelhouse").mkdir(exist_ok=True)
    for wheel in wheels:
        shutil.copy(wheel, context / "wheelhouse")
    # https://docs.docker.com/build/concepts/context/#filename-and-location
    for rules in (Path(f"{dockerfile}.dockerignore"), context / ".dockerignore"):
        if rules.is_file():
            rules.write_bytes(rules.read_bytes() + b"\n!wheelhouse\n")
