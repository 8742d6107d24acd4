"""Decides where each file of the variants goes in the merged wheel."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from wheelkiln.errors import WheelkilnError
from wheelkiln.wheels.binaries import Binary

from .variants import Variant

_FILES_SHOWN = 5


class MergeLayout:
    """Sorts the variants' files into those that keep their path, and those that are chosen.

    A chosen file's copies lie in its own folder, so that what it finds beside itself stays there.
    Their names match no pattern that a package would search for, such as `*.so` or `lib*`.
    """

    def __init__(self, variants: Sequence[Variant]) -> None:
        self.variants = variants
        self._variants = {variant.name: variant for variant in variants}
        self._digests: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """Each path's digest in each variant that has it."""
        for variant in variants:
            for path, digest in variant.digests().items():
                self._digests[path][variant.name] = digest
        self.libraries = self._chosen_libraries()
        self.modules = [path for path in self._digests if self._is_chosen_module(path)]
        self.plain = sorted(self._digests.keys() - {*self.libraries, *self.modules})
        self._refuse_differing_data()

    def variants_with(self, path: str) -> list[Variant]:
        """Return the variants that have a file at this path."""
        return [self._variants[name] for name in self._digests[path]]

    def stored_as(self, path: str, variant: Variant) -> str:
        """Return the path of a variant's copy of a chosen file. Equal copies have the same."""
        file = PurePosixPath(path)
        suffix = "elf" if path in variant.binaries else "source"
        name = f"variant-{self._digests[path][variant.name][:12]}.{file.name.partition('.')[0]}"
        return str(file.with_name(f"{name}.{suffix}"))

    def load_order(self, path: str, variant: Variant) -> list[str]:
        """Return the copies to load for a library: the chosen ones that it links, and itself.

        The loader then finds those by their sonames, and doesn't go through their forwarders.
        """
        ordered: dict[str, None] = {}

        def visit(binary: Binary, seen: set[str]) -> None:
            for other in linked_siblings(binary, variant):
                if other.name not in seen:
                    seen.add(other.name)
                    visit(other, seen)
            if binary.name in self.libraries:
                ordered[self.stored_as(binary.name, variant)] = None

        visit(variant.binaries[path], {path})
        return list(ordered)

    def in_some_variants(self) -> list[str]:
        """Return the files that some variants lack, other than auditwheel's copies of libraries."""
        return [
            path
            for path, digests in self._digests.items()
            if len(digests) < len(self._variants) and not _is_grafted(path)
        ]

    def _differs(self, path: str) -> bool:
        return len(set(self._digests[path].values())) > 1

    def _is_chosen_module(self, path: str) -> bool:
        is_everywhere = len(self._digests[path]) == len(self._variants)
        return _is_importable(path, ".py") and (self._differs(path) or not is_everywhere)

    def _chosen_libraries(self) -> list[str]:
        """Return the libraries that differ or that some variants lack, and all that link them."""
        libraries = [
            (binary, variant)
            for variant in self._variants.values()
            for binary in variant.binaries.values()
            if binary.is_library and _is_importable(binary.name, "")
        ]
        partial = set(self.in_some_variants())
        chosen = {b.name for b, _ in libraries if self._differs(b.name) or b.name in partial}
        while more := {
            binary.name
            for binary, variant in libraries
            if binary.name not in chosen
            and any(other.name in chosen for other in linked_siblings(binary, variant))
        }:
            chosen |= more
        return sorted(chosen)

    def _refuse_differing_data(self) -> None:
        if differing := list(filter(self._differs, self.plain)):
            shown = ", ".join(differing[:_FILES_SHOWN])
            if len(differing) > _FILES_SHOWN:
                shown += f" and {len(differing) - _FILES_SHOWN} more"
            raise WheelkilnError(
                f"these files differ between the cells: {shown}. A merged wheel can choose among "
                "libraries and Python modules, but not among other files. Make them the same in "
                "every cell, leave them out of the wheel, or remove merge = true."
            )


def linked_siblings(binary: Binary, variant: Variant) -> list[Binary]:
    """Return the variant's own libraries that a binary links."""
    return [
        other
        for other in variant.binaries.values()
        if other.name != binary.name and other.path.name in binary.needed
    ]


def _is_importable(path: str, suffix: str) -> bool:
    """Return whether a file has this suffix, and is installed below site-packages."""
    return path.endswith(suffix) and not path.partition("/")[0].endswith(".data")


def _is_grafted(path: str) -> bool:
    """Return whether auditwheel copied a library in. Its name then has its digest."""
    return path.partition("/")[0].endswith(".libs")
