"""Finds what a build took from the GPU that it saw, although its wheel is for others too."""

import re
from collections.abc import Iterator
from pathlib import Path

from wheelkiln.accelerators.cuda.devices import installed_capabilities
from wheelkiln.launcher.api import Arch, GpuRecord, gpu_setting_pattern
from wheelkiln.sources.resolve import Source
from wheelkiln.steps.base import Progress
from wheelkiln.steps.checks.base import Subject
from wheelkiln.steps.checks.device import own_device_code
from wheelkiln.wheels.contents import member_names
from wheelkiln.wheels.manifest import RunsOn
from wheelkiln.wheels.runs_on import serves

_SETTINGS_SUFFIXES = (".py", ".json", ".toml", ".yaml", ".yml", ".cfg", ".ini", ".txt")


def refuse_fixed_gpu(subject: Subject, source: Source, progress: Progress) -> None:
    """Raise if the build asked for the GPU's compute capability, and the wheel shows the answer."""
    record = _record_of(subject)
    wanted = {arch.number for arch in subject.target.archs}
    others = sorted(wanted - record.told)
    for gpu in sorted(record.told) if others else ():
        signs = [f"it compiled with -D{macro}" for macro in record.macros]
        signs += _in_device_code(subject, gpu)
        signs += _in_generated_files(subject, source, gpu, others)
        if signs:
            problem = (
                f"the build asked for this machine's GPU, was told of compute capability "
                f"{Arch(gpu)}, and fixed that in a wheel that is also for "
                f"{' '.join(str(Arch(number)) for number in others)}: {signs[0]}. Have the build "
                f'read TORCH_CUDA_ARCH_LIST, or give the wheel archs = ["{Arch(gpu)}"].'
            )
            subject.options.accept("fixed-gpu", problem, progress)
            return


def judge_gpus_left_out(subject: Subject, runs_on: RunsOn, progress: Progress) -> None:
    """Warn if the package's own build has narrowed the default architectures.

    Raise if it named no GPU but this machine's. It may have found those without asking us, as
    through NVML, and would then give another wheel on another machine.
    """
    wanted = [str(Arch(arch.number)) for arch in subject.target.archs]
    if not (left_out := [name for name in wanted if not serves(runs_on, name)]):
        return
    problem = f"the wheel doesn't run on GPUs of compute capability {' '.join(left_out)}"

    named = _record_of(subject).named
    present = {Arch.parse(name).number for name in installed_capabilities()}
    if named and named <= present:
        problem += (
            ", since its build names only this machine's GPU. Have the build read "
            "TORCH_CUDA_ARCH_LIST. Or, if that is meant, give the wheel archs without them."
        )
        subject.options.accept("fixed-gpu", problem, progress)
    else:
        progress.warn(
            f"{problem}, since its own build names only others. If that is meant, give it archs "
            "without them."
        )


def _record_of(subject: Subject) -> GpuRecord:
    return GpuRecord(str(subject.toolchain.runtime.work / GpuRecord.FILE_NAME))


def _in_device_code(subject: Subject, gpu: int) -> Iterator[str]:
    """Yield a sign if the kernels are for that GPU alone, as when the launcher didn't see them."""
    files = own_device_code(subject)
    if {arch.number for code in files.values() for arch in code.archs} == {gpu}:
        yield f"{next(iter(files))} has code for no other"


def _in_generated_files(
    subject: Subject, source: Source, gpu: int, others: list[int]
) -> Iterator[str]:
    """Yield a sign for each name or setting of the build's making that has only that GPU."""
    names, device_code = member_names(subject.wheel.path), own_device_code(subject)
    sources = {Path(file).name for file in source.files}
    in_name = re.compile(rf"(?i)(?:(?<=sm)|(?<=cc)|(?<=arch)|(?<=_)){gpu}(?=[af]?[_./])")

    for name in (name for name in names if ".dist-info/" not in name and ".libs/" not in name):
        is_special = name in device_code and device_code[name].is_for_special_gpus
        is_named = in_name.search(name) and Path(name).name not in sources and not is_special
        if is_named and not any(in_name.sub(str(other), name) in names for other in others):
            yield f"it made {name}, and no such file for the others"

        if name.endswith(_SETTINGS_SUFFIXES):
            for line in _settings(subject.wheel.contents / name, gpu):
                is_list = any(re.search(rf"{n // 10}\.?{n % 10}", line) for n in others)
                if not (is_list or _is_in_source(line, Path(name).name, source, gpu)):
                    yield f"it wrote `{line}` into {name}"


def _is_in_source(line: str, file_name: str, source: Source, gpu: int) -> bool:
    originals = (source.root / file for file in source.files if Path(file).name == file_name)
    return any(line in _settings(original, gpu) for original in originals)


def _settings(file: Path, gpu: int) -> list[str]:
    """Return a file's lines that give some name a compute capability."""
    text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    setting = re.compile(gpu_setting_pattern(gpu), re.IGNORECASE)
    return [line.strip() for line in text.splitlines() if setting.search(line)]
