"""Cells: reading a matrix, and telling which cells can exist."""

import os
import re
import sys
from typing import Any, NamedTuple

from wheelkiln.config.decode import as_list, as_table, as_text, child
from wheelkiln.config.request import Flag, Request
from wheelkiln.config.schema import Compat, CudaFacts, FrameworkFacts, TorchFacts
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.launcher.api import Arch

from .expand import Combination, Values, expand_with

_FORMS = {
    "python": (r"(3\.(?:[89]|[1-9]\d)t?)", "'3.12' or '3.14t'; 3.8 is the oldest"),
    "torch": (r"(\d+\.\d+(?:\.\d+(?:(?:a|b|rc|\.dev|\.post)\d+)?)?)", "'2.14.1'"),
    "tensorflow": (r"(\d+\.\d+(?:\.\d+(?:(?:rc|\.post)\d+)?)?)", "'2.15.1'"),
    "cuda": (r"(\d\d\.\d)(?:\.\d+)?", "'13.0'"),
    "platform": (r"(x86_64|aarch64)", "'x86_64' or 'aarch64'"),
}
_PLATFORM_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
SHORT_NAMES = {"torch": "torch", "tensorflow": "tf"}
_CELL_SETTINGS = ("archs", "image")


class Cell(NamedTuple):
    python: str
    torch: str | None
    cuda: str | None
    platform: str
    tensorflow: str | None = None

    def to_json(self) -> dict[str, str]:
        return {axis: value for axis, value in self._asdict().items() if value}

    @property
    def flags(self) -> list[Flag]:
        return [(axis, value) for axis, value in self.to_json().items() if axis != "platform"]

    @property
    def framework(self) -> str | None:
        """Its package's name."""
        return "torch" if self.torch else "tensorflow" if self.tensorflow else None

    @property
    def framework_version(self) -> str | None:
        return self.torch or self.tensorflow

    @property
    def framework_minor(self) -> str | None:
        return self.framework_version and ".".join(self.framework_version.split(".")[:2])

    @property
    def label(self) -> str:
        parts = [
            f"py{self.python}",
            self.framework and f"{SHORT_NAMES[self.framework]}{self.framework_version}",
        ]
        return "-".join(filter(None, [*parts, self.cuda and f"cuda{self.cuda}", self.platform]))

    @property
    def torch_minor(self) -> str | None:
        return self.torch and self.framework_minor

    @property
    def local_version(self) -> str:
        cuda = f"cu{self.cuda.replace('.', '')}" if self.cuda else ""
        return cuda + (
            f"{SHORT_NAMES[self.framework]}{self.framework_minor}" if self.framework else ""
        )


def this_platform() -> str:
    machine = os.uname().machine
    return _PLATFORM_ALIASES.get(machine, machine)


def docker_platform(platform: str) -> str:
    names = {ours: theirs for theirs, ours in _PLATFORM_ALIASES.items()}
    return f"linux/{names.get(platform, platform)}"


def read_matrix(matrix: dict[str, Any], where: str, request: Request) -> list[Combination]:
    axes = {}
    for axis, values in matrix.items():
        if axis not in ("include", "exclude"):
            _check_key(axis, where, (*_FORMS, "include", "exclude"))
            key = child(where, axis)
            axes[axis] = list(dict.fromkeys(_value(axis, v, key) for v in as_list(values, key)))
            if not values:
                raise ConfigError(f"{key} is empty. List a value, or remove the key.")
    exclude = _entries(matrix, "exclude", where, tuple(axes))
    include = _entries(matrix, "include", where, (*_FORMS, *_CELL_SETTINGS))
    flags = {"python": request.python, "torch": request.torch, "cuda": request.cuda}
    flags["tensorflow"] = request.tensorflow
    chosen = {a: [_value(a, v, f"--{a}") for v in values] for a, values in flags.items() if values}
    combinations = expand_with(axes, exclude, include, chosen)
    if not combinations:
        raise ConfigError(f"{where}.exclude leaves no cell to build. Choose other versions.")
    return combinations


def make_cell(values: Values) -> Cell:
    running = f"{sys.version_info.major}.{sys.version_info.minor}{'t' * ('t' in sys.abiflags)}"
    return Cell(
        values.get("python", running),
        values.get("torch"),
        values.get("cuda"),
        values.get("platform") or this_platform(),
        values.get("tensorflow"),
    )


def read_axes(values: dict[str, str], where: str, known: tuple[str, ...]) -> dict[str, str]:
    for axis in values:
        _check_key(axis, where, known)
    return {axis: _value(axis, value, child(where, axis)) for axis, value in values.items()}


def read_cell(values: dict[str, str], where: str, compat: Compat) -> Cell:
    cell = make_cell(read_axes(values, where, ("python", "torch", "tensorflow", "cuda")))
    if impossible := why_impossible(cell, compat):
        raise ConfigError(f"{where}: {impossible}.")
    return cell


def read_archs(texts: list[str], where: str) -> list[Arch]:
    # One string may hold several, as TORCH_CUDA_ARCH_LIST does.
    archs: dict[str, Arch] = {}
    for text in re.findall(r"[^;,\s]+", " ".join(texts)):
        try:
            arch = Arch.parse(text)
        except ValueError:
            raise ConfigError(
                f"{where}: {text!r} is not a GPU architecture. Write '8.0', '9.0a' or '9.0+PTX'."
            ) from None
        archs[arch.code] = max(arch, archs.get(arch.code, arch))
    if not archs:
        raise ConfigError(f"{where} is empty. List an architecture such as '8.0', or remove it.")
    return sorted(archs.values())


def default_archs(cuda: str) -> list[Arch]:
    blackwell = tuple(map(int, cuda.split("."))) >= (12, 8)
    return read_archs(["8.0 9.0 10.0 12.0+PTX" if blackwell else "8.0 9.0+PTX"], "archs")


def torch_facts(cell: Cell, compat: Compat) -> TorchFacts:
    oldest_known = tuple(map(int, (cell.torch_minor or "0").split("."))) < (2, 13)
    return compat.torch.get(
        cell.torch_minor or "", TorchFacts(cxx_standard=17 if oldest_known else 20)
    )


def _framework_facts(cell: Cell, compat: Compat) -> FrameworkFacts:
    known = compat.tensorflow.get(cell.framework_minor or "", FrameworkFacts())
    return known if cell.tensorflow else torch_facts(cell, compat)


def cuda_facts(cell: Cell, compat: Compat) -> CudaFacts:
    return compat.cuda.get(cell.cuda or "", CudaFacts())


def why_impossible(cell: Cell, compat: Compat) -> str | None:
    if cell.torch and cell.tensorflow:
        return "a cell has torch or tensorflow, and not both"
    facts = _framework_facts(cell, compat)
    for label, value, known in (
        ("CUDA", cell.cuda, facts.cuda),
        ("Python", cell.python, facts.python),
    ):
        if value and known is not None and value not in known:
            name = f"{cell.framework} {cell.framework_version}"
            return f"{name} has no build for {label} {value}, only {', '.join(known)}"
    if (
        cell.cuda
        and cell.cuda not in compat.cuda
        and min(compat.cuda) < cell.cuda < max(compat.cuda)
    ):
        return f"there is no CUDA {cell.cuda}"
    return None


def unknown_versions(cell: Cell, compat: Compat) -> list[str]:
    unknown = []
    facts = _framework_facts(cell, compat)
    if cell.framework and facts.cuda is None and facts.python is None:
        unknown.append(f"{cell.framework} {cell.framework_minor}")
    if cell.cuda and cell.cuda not in compat.cuda:
        unknown.append(f"CUDA {cell.cuda}")
    return [f"there is no compatibility data for {name}; it is tried as given" for name in unknown]


def check_archs(archs: list[Arch], cell: Cell, compat: Compat, where: str) -> None:
    known = cuda_facts(cell, compat).archs.split()
    for arch in archs:
        if known and arch.code not in known:
            plain = [Arch.parse(code) for code in known if code.isdigit()]
            raise ConfigError(
                f"{where}: CUDA {cell.cuda} can't compile for {arch} (sm_{arch.code}). It supports "
                f"sm_{plain[0].code} to sm_{plain[-1].code}: {', '.join(map(str, plain))}. Remove "
                "it, or give this CUDA version its own archs in the matrix's include."
            )


def _check_key(key: str, where: str, known: tuple[str, ...]) -> None:
    if key not in known:
        raise ConfigError(f"{child(where, key)} is not an axis here. {suggest(key, known)}")


def _entries(matrix: dict[str, Any], name: str, where: str, known: tuple[str, ...]) -> list[Values]:
    where = child(where, name)
    entries = []
    for entry in as_list(matrix.get(name, []), where):
        for key in as_table(entry, f"each entry of {where}"):
            _check_key(key, where, known)
        entries.append({key: _value(key, value, child(where, key)) for key, value in entry.items()})
    return entries


def _value(key: str, value: object, where: str) -> Any:
    if key == "archs":
        return read_archs([as_text(item, where) for item in as_list(value, where)], where)
    text = as_text(value, where).strip()
    if key == "image":
        return text
    form, example = _FORMS[key]
    match = re.fullmatch(form, _PLATFORM_ALIASES.get(text, text), re.ASCII)
    if not match:
        raise ConfigError(f"{where} can't be {text!r}. Write it like {example}.")
    return match[1]
