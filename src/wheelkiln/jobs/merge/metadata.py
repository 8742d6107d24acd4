"""Works out a merged wheel's requirements and tags from those of its variants."""

from collections.abc import Sequence
from itertools import pairwise

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelkiln.errors import WheelkilnError
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.filenames import WheelName, oldest_glibc

from .variants import Variant

# No specifier says "every later 2.x", so this many minor versions are excluded before a 3.0.
_MINORS_BEFORE_NEXT_MAJOR = 10


def merged_requirements(variants: Sequence[Variant]) -> list[str]:
    """Return all the variants' requirements, with one on exactly their framework versions."""
    axis = variants[0].cell.framework
    texts, pins = [], []
    for variant in variants:
        for requirement in wheelfile.requirements_of(variant.folder):
            if axis and canonicalize_name(requirement.name) == axis.name and not requirement.marker:
                pins.append(requirement)
            else:
                texts.append(str(requirement))
    if axis:
        texts.append(_framework_requirement(variants, pins))
    return list(dict.fromkeys(texts))


def _framework_requirement(variants: Sequence[Variant], pins: list[Requirement]) -> str:
    merged = Requirement(str(pins[0]))
    if len(set(map(str, pins))) > 1:
        # What the package itself asks for is the same in every variant.
        own = set.intersection(*({str(part) for part in pin.specifier} for pin in pins))
        axes = [variant.cell.framework for variant in variants if variant.cell.framework]
        held = held_versions([axis.version for axis in axes], is_open=variants[-1].and_later)
        merged.specifier = SpecifierSet(",".join(own)) & held
    return str(merged)


def held_versions(versions: Sequence[str], *, is_open: bool = False) -> SpecifierSet:
    """Return a specifier for the minor versions of these. With `is_open`, later ones fit too."""
    oldest = min(map(Version, versions))
    minors = sorted({(version.major, version.minor) for version in map(Version, versions)})
    parts = _lower_bound(oldest)
    for (major, minor), (next_major, next_minor) in pairwise(minors):
        if major == next_major:
            parts += [f"!={major}.{gap}.*" for gap in range(minor + 1, next_minor)]
        else:
            later = range(minor + 1, minor + 1 + _MINORS_BEFORE_NEXT_MAJOR)
            parts += [f"!={major}.{gap}.*" for gap in later]
            parts += [f"!={gap}.*" for gap in range(major + 1, next_major)]
            parts += [f"!={next_major}.{gap}.*" for gap in range(next_minor)]
    if not is_open:
        parts.append(f"<{minors[-1][0]}.{minors[-1][1] + 1}")
    return SpecifierSet(",".join(parts))


def _lower_bound(oldest: Version) -> list[str]:
    """Return specifiers for this minor version and later ones, with their pre-releases.

    A cell's `==2.13.*` admits an installed 2.13.0a0, such as a vendor's build, and `>=2.13` does
    not. `>=2.13.dev0` does, but it also asks installers to download pre-releases:
    https://packaging.python.org/en/latest/specifications/version-specifiers/#handling-of-pre-releases
    """
    if oldest.is_prerelease:
        return [f">={oldest.major}.{oldest.minor}.dev0"]
    before = f"{oldest.major}.{oldest.minor - 1}" if oldest.minor else str(oldest.major - 1)
    return [f">={before}", f"!={before}.*"]


def merged_filename(variants: Sequence[Variant], *, serves_other_pythons: bool) -> str:
    """Return the merged wheel's file name, with tags that every variant satisfies.

    Without `serves_other_pythons`, a tag such as `cp310-abi3` starts at the cells' own Python. The
    merged wheels of other Pythons hold other cells, and each needs a name of its own.
    """
    names = [WheelName.of(variant.filename) for variant in variants]
    # A stem may end in a build number.
    stems = list(dict.fromkeys(variant.filename.rsplit("-", 3)[0] for variant in variants))
    if len(stems) > 1:
        raise WheelkilnError(
            f"the cells gave {stems[0]} and {stems[1]}, and a merged wheel has one name and one "
            "version. Keep the framework and CUDA out of both."
        )
    python = variants[0].cell.python
    interpreters, abis = {name.python for name in names}, {name.abi for name in names}
    interpreter = "cp" + python.rstrip("t").replace(".", "")
    if serves_other_pythons and len(interpreters) == len(abis) == 1:
        interpreter = interpreters.pop()
    abi = abis.pop() if len(abis) == 1 else "cp" + python.replace(".", "")
    platform = max((name.platform for name in names), key=oldest_glibc)
    return f"{stems[0]}-{interpreter}-{abi}-{platform}.whl"
