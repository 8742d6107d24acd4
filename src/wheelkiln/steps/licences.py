"""Ships the licence of each library that the repair copied into a wheel."""

import json
import re
import shutil
from pathlib import Path

from wheelkiln.toolchain.conda import Licence, licence_of

from .base import Progress, StepOptions
from .toolchain import Toolchain

# auditwheel names its copy of libgsl.so.28 `libgsl-1a2b3c4d.so.28`.
_HASHES = re.compile(r"-[0-9a-f]{8}(?=\.|$)")
# Where Debian keeps a package's licence, and where Red Hat does.
_READ_LICENCE = '{ cat "/usr/share/doc/$1/copyright" || cat "/usr/share/licenses/$1"/*; } > "$2"'


def add_licences(
    contents: Path,
    bundled: list[str],
    toolchain: Toolchain,
    options: StepOptions,
    progress: Progress,
) -> None:
    """Add the licences of the bundled libraries. A missing one is an error, unless accepted."""
    [info] = contents.glob("*.dist-info")
    folder = info / "licenses/bundled"
    fetched = {name: _fetched_licence(name, toolchain) for name in bundled}
    licences = sorted(set(filter(None, fetched.values())))
    for licence in licences:
        shutil.copytree(licence.folder, folder / licence.package)
    others = [name for name in bundled if not fetched[name]]
    licensed = _add_from_system(info, toolchain, folder)

    said = f"the wheel bundles {', '.join(bundled)}"
    if licensed >= len(others):
        named = "".join(f"; {licence.package}: {licence.name}" for licence in licences)
        progress.note(f"{said}, with the licences in .dist-info/licenses/bundled{named}")
        return
    which = f"{len(others) - licensed} of " if licensed else ""
    problem = (
        f"{said}, and no licence was found for {which}{', '.join(others)}. Take the library from "
        "system-libraries, or ship its licence with the project's license-files."
    )
    options.accept("missing-licence", problem, progress)


def _fetched_licence(name: str, toolchain: Toolchain) -> Licence | None:
    """Return a bundled library's licence, if the library is from conda-forge."""
    prefixes = filter(None, [toolchain.system_libraries, toolchain.gcc and toolchain.gcc.prefix])
    found = (licence_of(Path(prefix), _HASHES.sub("", name)) for prefix in prefixes)
    return next(filter(None, found), None)


def _add_from_system(info: Path, toolchain: Toolchain, folder: Path) -> int:
    """Add the licences of the system's packages, and return how many libraries they cover."""
    # auditwheel asks the package manager about each, and lists the answers after the wheel itself.
    sbom, runtime = info / "sboms/auditwheel.cdx.json", toolchain.runtime
    components = json.loads(sbom.read_bytes())["components"][1:] if sbom.exists() else []

    found, licensed = runtime.work / "tmp/licence", 0
    for package in (component["name"] for component in components):
        if runtime.ask(["sh", "-c", _READ_LICENCE, "sh", package, found]) is not None:
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(found, folder / f"{package}.txt")
            licensed += 1
    return licensed
