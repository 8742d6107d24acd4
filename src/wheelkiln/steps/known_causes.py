"""Names the fix for a failure that has a known cause. The causes are in `known_causes.toml`."""

import re
from functools import cache
from pathlib import Path
from string import Template
from typing import Literal

import msgspec
from packaging.requirements import Requirement

from wheelkiln.config.decode import parse_toml, read_pyproject, value_at
from wheelkiln.frameworks import FRAMEWORKS

_MISSING_MODULE = re.compile(r"^\s*ModuleNotFoundError: No module named '(\w+)'", re.MULTILINE)
_LINE_LENGTH = 2000


class _Cause(msgspec.Struct, forbid_unknown_fields=True):
    signs: list[str]
    advice: str
    during: Literal["build", "use"] | None = None


class _Switch(msgspec.Struct, forbid_unknown_fields=True):
    file: str
    pattern: str
    setting: str


class _Known(msgspec.Struct, forbid_unknown_fields=True):
    modules: dict[str, str]
    switches: dict[str, _Switch]
    causes: list[_Cause]


@cache
def _known() -> _Known:
    file = Path(__file__).with_suffix(".toml")
    return msgspec.convert(parse_toml(file.read_bytes(), file), _Known)


def advice_for(output: str, *, building: bool = False) -> list[str]:
    """Return the fix for each known cause that shows in a failed command's output.

    The output is that of a build if `building`, and otherwise of using the installed wheel.
    """
    text = "\n".join(line[:_LINE_LENGTH] for line in output.splitlines())
    advice = []
    for cause in _known().causes:
        if cause.during not in (None, "build" if building else "use"):
            continue
        matches = [found for sign in cause.signs if (found := re.search(f"(?m){sign}", text))]
        if len(matches) == len(cause.signs):
            groups = {name: part for found in matches for name, part in found.groupdict().items()}
            advice.append(Template(" ".join(cause.advice.split())).substitute(groups))

    # An earlier import may have been a harmless probe.
    for module in _MISSING_MODULE.findall(text)[-1:]:
        if building:
            advice.append(_advice_on_build_import(module))
        elif requirement := _known().modules.get(module):
            package = Requirement(requirement).name
            advice.append(
                f"{module} comes with {requirement}. Add that to the dependencies, or give the "
                f'wheel replace-dependencies = {{ {package} = "{requirement}" }}.'
            )
    return advice


def _advice_on_build_import(module: str) -> str:
    problem = f"The build imports {module}, which its build requirements don't bring."
    if module in FRAMEWORKS:
        return f'{problem} Add {module} = ["{FRAMEWORKS[module].example_version}"] to the matrix.'
    if requirement := _known().modules.get(module):
        return f'{problem} Set requires = ["{requirement}"].'
    return f'{problem} If another package has it, name that one in requires = ["PACKAGE"].'


def advice_on_missing_kernels(source: Path | None) -> str:
    """Return how to make a build use CUDA, with the source's own switch if it shows one."""
    document = read_pyproject(source, "the source's pyproject.toml") if source else {}
    switch = _known().switches.get(value_at(document, "build-system.build-backend") or "")
    if source and switch:
        # maturin's sdist of a workspace has the crate in a subfolder.
        file = source / (value_at(document, "tool.maturin.manifest-path") or switch.file)
        text = file.read_text("utf-8", "replace") if file.is_file() else ""
        if found := re.search(switch.pattern, text):
            # `--features` replaces those of the pyproject.toml.
            features = value_at(document, "tool.maturin.features") or []
            names = [name for name in (*features, found[1]) if isinstance(name, str)]
            setting = Template(switch.setting).substitute(name=",".join(names))
            return f"Its {switch.file} has the switch {found[1]}. Set config-settings = {setting}."
    return (
        "If the build compiles its kernels only on request, set that switch in the wheel's env or "
        "config-settings. If it has none, give the wheel a matrix without cuda."
    )
