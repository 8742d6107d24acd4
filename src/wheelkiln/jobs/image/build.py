"""Builds and pushes one image, one platform at a time."""

import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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
from .lookup import INPUTS_LABEL, REVISION_LABEL
from .tables import dockerfile_of, where_of

# Layers are downloaded, and then unpacked to over twice their size.
_GROWTH = 3
_NO_REGISTRY_CACHE = "this builder can't write a registry cache, so an inline one is used"


@dataclass
class ImageBuild:
    """The build of one image cell."""

    run_context: RunContext
    job_context: JobContext
    spec: ImageSpec
    source: Source
    inputs: str
    """The hash that names the result."""
    bases: Mapping[str, ImageResult]
    """The images that it is built on, by the build argument that names each."""
    _fell_back_to_inline_cache: bool = False

    def run(self, platform: str, wheels: list[Path], *, pushes: bool) -> None:
        """Build the image for one platform, and load it into the engine."""
        spec, table, bases = self.spec, self.spec.table, self.bases
        if any(not (b.digest or b.local.keys() & {platform, ""}) for b in bases.values()):
            raise WheelkilnError(f"it failed on the runner for {platform}. See that runner's log.")
        self._warn_of_a_full_disk()
        is_one_of_several = len(spec.platforms) > 1
        self.job_context.enter(f"building for {platform}" if is_one_of_several else "building")

        tag = spec.inputs_tag(self.inputs, platform)
        options = ["--load", f"--platform={platform}", f"--tag={tag}"]
        options += [f"--label={name}={value}" for name, value in self._labels().items()]
        options += [f"--cache-from=type=registry,ref={ref}" for ref in self._caches(platform)]
        arguments = {argument: base.reference(platform) for argument, base in bases.items()}
        arguments |= spec.arguments
        is_local = any(not base.digest for base in bases.values())

        with self._context(wheels) as (context, dockerfile):
            recipe = DockerBuild(
                context, dockerfile, table.target, table.network, arguments, table.secrets, is_local
            )
            if table.cache == "registry" and pushes:
                export = f"--cache-to=type=registry,mode=max,ref={self._cache_tag(platform)}"
                try:
                    self.run_context.docker_build(recipe, [*options, export], self.job_context)
                    return
                except CommandFailed as failure:
                    if "Cache export is not supported" not in failure.output:
                        raise
                self.job_context.warn(_NO_REGISTRY_CACHE)
                self._fell_back_to_inline_cache = True

            if table.cache != "none":
                options.append("--cache-to=type=inline")
            self.run_context.docker_build(recipe, options, self.job_context)

    def push(self, platform: str) -> str:
        """Push one platform's image, and return its digest."""
        spec, buildx, log = self.spec, self.run_context.runtimes.buildx, self.job_context.log
        tag = spec.inputs_tag(self.inputs, platform)
        output = buildx.docker(log, f"pushing {tag}", "push", "--", tag)
        digest: str = re.findall(r"digest: (sha256:\w{64})", output)[-1]

        # An inline cache is found through an image, whose usual tag may change with each commit.
        has_keyed_inline_cache = spec.table.cache == "inline" and spec.table.cache_key
        if has_keyed_inline_cache or self._fell_back_to_inline_cache:
            buildx.point([self._cache_tag(platform)], [f"{spec.repository}@{digest}"], log)
        return digest

    def join(self, digests: Mapping[str, str]) -> str:
        """Make one image of each platform's pushed image, and return its digest."""
        spec, buildx, log = self.spec, self.run_context.runtimes.buildx, self.job_context.log
        tag = spec.inputs_tag(self.inputs)
        if len(spec.platforms) > 1:
            buildx.point([tag], [f"{spec.repository}@{digests[p]}" for p in spec.platforms], log)
        found = buildx.remote(tag, log)
        if found is None:
            raise WheelkilnError(f"the registry took {tag}, and lacks it now.")
        return found.digest

    def _cache_tag(self, platform: str) -> str:
        """Return the tag under which this cell's layer cache is kept."""
        key = (self.spec.cache_key or self.spec.tag)[:CACHE_KEY_LENGTH]
        return f"{self.spec.repository}:cache-{key}-{platform.removeprefix('linux/')}"

    def _caches(self, platform: str) -> list[str]:
        """Return the references to take cached layers from."""
        spec = self.spec
        if spec.is_local or spec.table.cache == "none":
            return [*spec.cache_from]
        keyed = spec.table.cache == "registry" or spec.cache_key
        return [*spec.cache_from, *([self._cache_tag(platform)] if keyed else spec.references)]

    def _labels(self) -> dict[str, str]:
        spec, root = self.spec, self.run_context.project.root
        origin = git_line(root, "remote", "get-url", "origin") or ""
        # Whatever precedes the host may be a token.
        source = re.fullmatch(
            r"(?:https://(?:[^/]*@)?|(?:ssh://)?git@)([^/:@]+)[:/]([^?#]+?)(?:\.git)?", origin
        )
        base = self.bases.get("BASE_IMAGE")
        # https://github.com/opencontainers/image-spec/blob/main/annotations.md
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
        return {**labels, **spec.labels, INPUTS_LABEL: self.inputs}

    @contextmanager
    def _context(self, wheels: list[Path]) -> Iterator[tuple[Path, Path]]:
        """Yield the build context and the Dockerfile, in a copy of the image's inputs.

        An image that takes wheels finds just those in the context's `wheelhouse`.
        """
        table, source, log = self.spec.table, self.source, self.job_context.log
        where = where_of(self.spec.name)
        if not (self.run_context.project.root / table.context).is_dir():
            raise WheelkilnError(f"{where}.context: there is no {table.context}.")

        copy, start = self.run_context.folder / self.spec.id, log.size()
        try:
            root = source.stage(copy, log)
            context, dockerfile = root / table.context, root / dockerfile_of(table)
            context.mkdir(parents=True, exist_ok=True)
            if wheels:
                _add_wheels(wheels, context, dockerfile)
            yield context, dockerfile
        except CommandFailed as failure:
            assert source.tree
            advice = advice_on_inputs(source.tree, copy, log.read_from(start), where)
            raise WheelkilnError("\n".join([str(failure), *advice])) from None
        finally:
            remove_tree(copy)

    def _warn_of_a_full_disk(self) -> None:
        buildx, log = self.run_context.runtimes.buildx, self.job_context.log
        need = parse_size(self.spec.table.disk or "0", "disk")
        if not need:
            for base in self.bases.values():
                if base.digest and not buildx.local(base.reference(""), log):
                    need += _GROWTH * buildx.compressed_size(base.repository, base.digest, log)

        argv = [buildx.engine(log).program, "info", "--format={{.DockerRootDir}}"]
        # Under Docker Desktop, that folder is in a virtual machine.
        with suppress(OSError):
            free = shutil.disk_usage(process.query(argv).output.strip()).free if need else 0
            if need > free:
                self.job_context.warn(
                    f"{self.spec.name} needs about {size(need)}, and Docker's disk has "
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
