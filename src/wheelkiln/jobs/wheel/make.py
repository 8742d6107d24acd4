"""Makes one cell's wheel: `find_toolchain`, `build`, `repair` and `check`, in that order."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from wheelkiln import __version__
from wheelkiln.commands.suite_counts import describe_counts, ran_nothing
from wheelkiln.config.templates import Scope, TemplateFields
from wheelkiln.config.wheels import wheel_key
from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.runtimes import describe_runtime
from wheelkiln.matrix.cells import cell_title
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import docker_platform
from wheelkiln.model.results import Outcome
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.buildx import DockerBuild
from wheelkiln.sources.left_out import advice_on_inputs, refuse_partial_packages
from wheelkiln.steps.base import SourceCopy
from wheelkiln.steps.build import BuildSetup, BuiltWheel, build, find_changes, require_changes
from wheelkiln.steps.check import CheckedWheel, check
from wheelkiln.steps.checks.base import Subject
from wheelkiln.steps.checks.device import runs_on
from wheelkiln.steps.repair import repair
from wheelkiln.steps.toolchain import find_toolchain
from wheelkiln.system.hashing import file_digest
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.build_settings import settings_record
from wheelkiln.wheels.contents import member_names
from wheelkiln.wheels.filenames import WheelName
from wheelkiln.wheels.manifest import ManifestEntry
from wheelkiln.wheels.runs_on import describe

from .advice import ways_to_build_less
from .fixed_gpu import judge_gpus_left_out, refuse_fixed_gpu
from .inputs import WheelInputs
from .sharing import SharedWheels
from .shell import keep_failed_build
from .unchecked import BuildFacts, UncheckedWheel, discard_unchecked, keep_unchecked


def make_wheel(
    inputs: WheelInputs, runtime: Runtime, sharing: SharedWheels, job_context: JobContext
) -> Outcome:
    """Build, repair and check a cell's wheel, and add it to the wheelhouse."""
    target = inputs.target
    setup = inputs.run_context.set_up_build(
        target, inputs.source, inputs.needed, runtime, job_context
    )
    toolchain, options, source = setup.toolchain, setup.options, setup.source

    with _explaining_failure(inputs, runtime, source, dict(setup.variables)):
        if target.wheel.dockerfile:
            built = _build_by_dockerfile(inputs, setup, job_context)
        else:
            built = build(setup, job_context)
        if files := inputs.source.tree:
            where = wheel_key(target.name)
            refuse_partial_packages(files, source.root, member_names(built.path), where)

        wheel = repair(built, target, toolchain, options, job_context)
        sharing.give_way(target, wheel.path)
        # The checks remove files from the copy of the source, so its links are followed first.
        facts = _facts_of_build(inputs, setup, built)

        subject = Subject(wheel, target, toolchain, options, source)
        refuse_fixed_gpu(subject, inputs.source, job_context)
        with _keeping_if_it_fails(inputs, wheel.path, facts, job_context):
            checked = check(subject, job_context)

    for advice in ways_to_build_less(wheel, target):
        job_context.note(advice)
    entry = _entry(inputs, subject, checked, facts)
    if entry.runs_on:
        judge_gpus_left_out(subject, entry.runs_on, job_context)
    return _add_to_wheelhouse(inputs, subject, checked, entry)


def check_shared_wheel(
    inputs: WheelInputs, runtime: Runtime, shared: ManifestEntry, job_context: JobContext
) -> Outcome:
    """Check another cell's wheel in this cell, and list it for this cell too."""
    [path] = inputs.run_context.copy_wheels([shared.listed], runtime.work)
    facts = msgspec.convert(shared, BuildFacts, from_attributes=True)
    subject, checked = _check_finished_wheel(inputs, runtime, path, facts, job_context)

    entry = _entry(inputs, subject, checked, facts)
    entry.built_for = shared.built_for or shared.cell
    return _add_to_wheelhouse(inputs, subject, checked, entry)


def check_kept_wheel(
    inputs: WheelInputs, runtime: Runtime, kept: UncheckedWheel, job_context: JobContext
) -> Outcome:
    """Check the wheel that an earlier run built, and add it to the wheelhouse."""
    job_context.note("only skip-checks has changed, so the last build's wheel is checked again")
    for warning in kept.warnings:
        job_context.warn(warning)

    path = Path(shutil.copy(kept.path, runtime.work))
    with _keeping_if_it_fails(inputs, path, kept.facts, job_context):
        subject, checked = _check_finished_wheel(inputs, runtime, path, kept.facts, job_context)
    return _add_to_wheelhouse(
        inputs, subject, checked, _entry(inputs, subject, checked, kept.facts)
    )


def _check_finished_wheel(
    inputs: WheelInputs, runtime: Runtime, path: Path, facts: BuildFacts, job_context: JobContext
) -> tuple[Subject, CheckedWheel]:
    """Check a wheel that is repaired already, and lies in the work folder."""
    run_context, target = inputs.run_context, inputs.target
    needed = run_context.copy_wheels(inputs.needed, runtime.work)
    wheel = wheelfile.open_wheel(path, runtime.work / "contents", is_audited=True)
    options = run_context.step_options(target.wheel, needed)
    source = run_context.stage(inputs.source, runtime)

    job_context.enter("finding the toolchain")
    toolchain = find_toolchain(runtime, target.cell, target.wheel, options.config)
    subject = Subject(wheel, target, toolchain, options, source, files_read=facts.files_read)
    path_variable = f"{toolchain.environment_folder}/bin{os.pathsep}{runtime.env['PATH']}"
    with _explaining_failure(inputs, runtime, source, {"PATH": path_variable}):
        return subject, check(subject, job_context)


@contextmanager
def _keeping_if_it_fails(
    inputs: WheelInputs, wheel: Path, facts: BuildFacts, job_context: JobContext
) -> Iterator[None]:
    """Under `wheelkiln build`, keep a wheel whose checks fail in the body. pip would install it."""
    warnings = list(job_context.warnings)
    try:
        yield
    except WheelkilnError as error:
        if inputs.run_context.request.active and not isinstance(error, DiskFull):
            keep_unchecked(inputs, wheel, facts, warnings)
        raise
    discard_unchecked(inputs)


@contextmanager
def _explaining_failure(
    inputs: WheelInputs, runtime: Runtime, source: SourceCopy, variables: dict[str, str]
) -> Iterator[None]:
    """If the body fails, say what the cell could not read, and keep it for `invoke shell`."""
    start = runtime.log.size()
    try:
        yield
    except DiskFull:
        raise
    except WheelkilnError as error:
        lines = [str(error)]
        if files := inputs.source.tree:
            logged, where = runtime.log.read_from(start), wheel_key(inputs.target.name)
            lines += advice_on_inputs(files, source.root, logged, where)
        # `wheelkiln build` has no project in which to run `invoke shell`.
        if not inputs.run_context.request.active:
            lines.append(keep_failed_build(inputs, runtime.work, source.package, variables))
        raise WheelkilnError("\n".join(lines)) from error


def _build_by_dockerfile(
    inputs: WheelInputs, setup: BuildSetup, job_context: JobContext
) -> BuiltWheel:
    """Run the wheel's Dockerfile, on the builder image if there is one."""
    target, table, folder = inputs.target, inputs.target.wheel, setup.source.package
    if not (folder / table.dockerfile).is_file():
        raise WheelkilnError(
            f"the source has no {table.dockerfile}. Correct the wheel's dockerfile."
        )

    job_context.enter("building with its Dockerfile")
    platform, builder = docker_platform(target.cell.platform), inputs.builder
    base = {"BASE_IMAGE": builder.reference(platform)} if builder else {}
    recipe = DockerBuild(
        folder,
        folder / table.dockerfile,
        table.target,
        table.network,
        {**base, **target.build_args},
        table.secrets,
        needs_local_images=bool(builder and not builder.digest),
    )
    output = setup.toolchain.runtime.work / "built"
    destination = '"dest=' + str(output).replace('"', '""') + '"'
    options = [f"--platform={platform}", f"--output=type=local,{destination}"]
    inputs.run_context.docker_build(recipe, options, job_context)

    found = [*output.glob("*.whl"), *output.glob("*/*.whl")]
    if len(found) != 1:
        raise WheelkilnError(
            f"{table.dockerfile} gave {len(found)} wheels, and not one. Its last stage, or the "
            "wheel's target, must be `FROM scratch` and hold the cell's wheel alone."
        )
    require_changes(find_changes(setup), found[0], folder)
    return BuiltWheel(found[0], setup.environment.site, setup.variables.get("LD_LIBRARY_PATH", ""))


def _facts_of_build(inputs: WheelInputs, setup: BuildSetup, built: BuiltWheel) -> BuildFacts:
    versions, compiles = setup.toolchain.versions, setup.toolchain.read_compiles()
    return BuildFacts(
        # A Dockerfile brings its own compilers, whose versions we don't know.
        compilers=dict.fromkeys(versions) if inputs.target.wheel.dockerfile else versions,
        build_requirements=list(built.requirements),
        fingerprinted_files=compiles.fingerprinted_files,
        light_header_files=len(compiles.light_header_files),
        files_read=_own_files(compiles.files_read, inputs, setup.source),
    )


def _own_files(read: set[str], inputs: WheelInputs, source: SourceCopy) -> list[str]:
    """Return the source's own files that were read, relative to the package's folder."""
    own, root = set(inputs.source.files), source.root.resolve()
    return sorted(
        os.path.relpath(path, source.package)
        for path in set(map(os.path.normpath, read))
        if os.path.relpath(os.path.realpath(path), root) in own
    )


def _entry(
    inputs: WheelInputs, subject: Subject, checked: CheckedWheel, facts: BuildFacts
) -> ManifestEntry:
    """Return the manifest's entry for a checked wheel."""
    target, wheel, axis = inputs.target, subject.wheel, inputs.target.cell.framework
    runtime, image_used = describe_runtime(inputs.image)
    toolchain = subject.toolchain
    return ManifestEntry(
        file=wheel.path.name,
        sha256=file_digest(wheel.path),
        name=target.name,
        version=wheel.name.version,
        cell=target.cell.to_json(),
        source=inputs.source.origin,
        inputs=inputs.digest(target.cell),
        runtime=runtime,
        image=image_used,
        python=toolchain.python.version,
        cross_built_on=toolchain.runtime.platform if toolchain.emulator else msgspec.UNSET,
        archs=list(map(str, target.archs)),
        wheelkiln=__version__,
        cxx11_abi=checked.findings["import"].cxx11_abi,
        checks=checked.statuses,
        settings=settings_record(inputs.run_context.project, target),
        departures=inputs.departures(),
        needs=inputs.needed,
        skipped_checks=target.wheel.skip_checks,
        runs_on=runs_on(subject),
        extra={axis.name: checked.framework_version} if axis else {},
        **msgspec.structs.asdict(facts),
    )


def _add_to_wheelhouse(
    inputs: WheelInputs, subject: Subject, checked: CheckedWheel, entry: ManifestEntry
) -> Outcome:
    """Add a checked wheel to the wheelhouse, and return its job's outcome."""
    run_context, work = inputs.run_context, subject.toolchain.runtime.work
    run_context.wheelhouse.add(subject.wheel.path, entry)
    run_context.wheels[inputs.target.id] = entry
    _write_installer_copy(
        inputs.target, run_context.wheelhouse.folder / entry.file, entry.cxx11_abi, work
    )

    detail = f"wheelhouse/{entry.file}"
    if entry.built_for:
        detail += f", built for {cell_title('', entry.built_for).strip()}"
    if (counts := checked.findings["test-command"].test_counts) is not None:
        verdict = "ran no test" if ran_nothing(counts) else "passed"
        detail += f"; test-command {verdict}{describe_counts(counts)}"
    if entry.runs_on and (where := describe(entry.runs_on)):
        detail += f"; runs on {where}"
    return Outcome("passed", detail)


def _write_installer_copy(
    target: WheelTarget, wheel: Path, cxx11_abi: bool | None, work: Path
) -> None:
    """Copy a wheel into `installer/`, under the name that its own installer downloads.

    A slim or a nightly wheel gets no copy, since that name could not mark it as one.
    """
    cell, template = target.cell, target.wheel.installer_name
    if not (template and cell.framework and cell.cuda) or target.wheel.without or target.nightly:
        return
    _, version, python, abi, _ = WheelName.of(wheel)
    fields = {"version": version.partition("+")[0], "python-tag": python, "abi-tag": abi}
    fields |= {"cuda-major": cell.cuda.partition(".")[0], "platform": cell.platform}
    fields |= {cell.framework.name: cell.framework.minor, "cxx11-abi": str(cxx11_abi).upper()}
    name = Scope(TemplateFields(), fields).render(template, "installer-name")
    if name.count("-") != wheel.name.count("-") or "/" in name:
        raise WheelkilnError(f"installer-name gives {name!r}, which is no wheel's file name.")
    folder = wheel.parent / "installer"
    folder.mkdir(exist_ok=True)
    wheelfile.renamed(wheel, work / "installer", folder / name)
