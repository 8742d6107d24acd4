"""The rules that PyPI applies to an upload, as in `warehouse/forklift`.

`twine check` covers the rest: that the metadata is valid, and that the description renders.
https://github.com/pypi/warehouse/tree/main/warehouse/forklift
"""

import configparser
import email.utils
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import email_validator
from packaging.metadata import RawMetadata
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import InvalidVersion, Version
from rfc3986 import exceptions, uri_reference, validators  # type: ignore[import-untyped]
from trove_classifiers import classifiers, deprecated_classifiers

from wheelkiln.wheels.contents import member_names
from wheelkiln.wheels.filenames import name_in_files, sdist_stem

_LINUX_ARCHS = "x86_64|i686|aarch64|armv7l|ppc64le|s390x"
_PLATFORMS = re.compile(
    r"any|win32|win_(?:amd64|arm64|ia64)|linux_armv[67]l"
    rf"|manylinux(?:1|2010)_(?:x86_64|i686)|manylinux2014_(?:{_LINUX_ARCHS}|ppc64)"
    rf"|(?:many|musl)linux_\d+_\d+_(?:{_LINUX_ARCHS}|riscv64)|manylinux_\d+_\d+_ppc64"
    r"|macosx_(?:10_\d+|\d+_0)_\w+|(?:ios|android|pyemscripten)_\d+_\w+"
)
_LONGEST_SUMMARY = 512
_LONGEST_URL_LABEL = 32
# PyPI takes a wheel for a zip bomb if it unpacks to more than this size and this ratio.
_BOMB_SIZE = 64 << 20
_BOMB_RATIO = 50


def pypi_problems(path: Path, metadata: RawMetadata) -> Iterator[str]:
    """Yield each reason for which PyPI would refuse a wheel or an sdist, with its fix."""
    yield from _classifier_problems(metadata)
    yield from _address_problems(metadata)
    yield from _requirement_problems(metadata)
    if len(metadata.get("summary", "")) > _LONGEST_SUMMARY:
        yield f"PyPI takes a summary of {_LONGEST_SUMMARY} characters at most. Shorten it."
    if _is_set(metadata.get("license")) and metadata.get("license_expression"):
        yield "PyPI takes no License beside a License-Expression. Keep only the expression."
    if path.suffix == ".whl":
        yield from _wheel_problems(path, metadata)
    else:
        yield from _sdist_problems(path, metadata)


def _is_set(value: str | None) -> bool:
    """Return whether a field has a value. Old backends write UNKNOWN, which PyPI drops."""
    return bool(value) and value != "UNKNOWN"


def _classifier_problems(metadata: RawMetadata) -> Iterator[str]:
    for text in metadata.get("classifiers", []):
        if text.startswith("Private ::"):
            yield "its classifier `Private ::` keeps it off PyPI. Remove that, or set pypi = false."
        elif text in deprecated_classifiers:
            successors = " or ".join(map(repr, deprecated_classifiers[text]))
            fix = f"Use {successors}." if successors else "Remove it."
            yield f"PyPI has deprecated the classifier {text!r}. {fix}"
        elif text not in classifiers:
            yield (
                f"PyPI knows no classifier {text!r}. Take one from https://pypi.org/classifiers/, "
                "or upgrade trove-classifiers if it is new."
            )


def _address_problems(metadata: RawMetadata) -> Iterator[str]:
    for text in filter(_is_set, [metadata.get("author_email"), metadata.get("maintainer_email")]):
        try:
            # Of several addresses, PyPI checks only the one that `parseaddr` gives.
            if address := email.utils.parseaddr(text or "")[1]:
                email_validator.validate_email(address, check_deliverability=False)
        except email_validator.EmailNotValidError as error:
            yield f"PyPI refuses the e-mail address {text!r}: {error} Correct or remove it."
    project_urls = metadata.get("project_urls", {})
    for label in project_urls:
        if not 0 < len(label) <= _LONGEST_URL_LABEL:
            yield f"PyPI takes URL labels of 1 to {_LONGEST_URL_LABEL} characters, not {label!r}."
    own_fields = filter(_is_set, [metadata.get("home_page"), metadata.get("download_url")])
    for url in [*own_fields, *project_urls.values()]:
        if not _is_web_url(url or ""):
            yield f"PyPI refuses the URL {url!r}. Write a whole http or https address."


def _is_web_url(url: str) -> bool:
    validator = validators.Validator().allow_schemes("http", "https").require_presence_of("scheme")
    validator.check_validity_of("scheme", "host", "port", "path", "query")
    try:
        validator.validate(uri_reference(url).normalize())
    except exceptions.ValidationError:
        return False
    return True


def _requirement_problems(metadata: RawMetadata) -> Iterator[str]:
    for text in [
        *metadata.get("requires_dist", []),
        *metadata.get("provides_dist", []),
        *metadata.get("obsoletes_dist", []),
    ]:
        try:
            if (requirement := Requirement(text)).url:
                yield f"PyPI takes no requirement by URL. Require {requirement.name} by version."
        except InvalidRequirement:
            yield f"PyPI refuses {text!r}, which is no valid requirement. Correct it."


def _sdist_problems(path: Path, metadata: RawMetadata) -> Iterator[str]:
    expected = f"{sdist_stem(metadata)}.tar.gz"
    if path.name != expected:
        yield f"PyPI takes it only under the name {expected}. Delete the bundle, and publish anew."
    names = member_names(path)
    top_folders = {name.partition("/")[0] for name in names}
    if len(top_folders) != 1:
        yield "PyPI takes only an sdist whose files lie in one folder. Check the build backend."
    else:
        yield from _license_file_problems(metadata, top_folders.pop(), names)


def _wheel_problems(path: Path, metadata: RawMetadata) -> Iterator[str]:
    for platform in sorted({tag.platform for tag in parse_wheel_filename(path.name)[3]}):
        if not _PLATFORMS.fullmatch(platform):
            yield (
                f"PyPI takes no {platform} wheel. It must be manylinux, or `any` if it holds no "
                "binary: see whether setup.py marks a pure package as native."
            )

    # As the name spells them, which a parser would normalize.
    name, version, _ = path.name.split("-", 2)
    expected, info = name_in_files(metadata.get("name", "")), f"{name}-{version}.dist-info"
    if name != expected:
        yield f"PyPI takes it only if its name starts with {expected}. Delete it, and rebuild it."
    with zipfile.ZipFile(path) as wheel:
        names = wheel.namelist()
        unpacked = sum(member.file_size for member in wheel.infolist())
        if f"{info}/entry_points.txt" in names:
            yield from _entry_point_problems(wheel.read(f"{info}/entry_points.txt"))
    for required in (f"{info}/{file}" for file in ("METADATA", "WHEEL", "RECORD")):
        if required not in names:
            yield f"PyPI takes no wheel without {required}. Check the build backend."
    if unpacked > max(_BOMB_SIZE, _BOMB_RATIO * path.stat().st_size):
        yield (
            f"PyPI takes no large wheel that unpacks to over {_BOMB_RATIO} times its size. "
            "Ship its repetitive data files compressed, or leave them out."
        )
    yield from _license_file_problems(metadata, f"{info}/licenses", names)


def _license_file_problems(metadata: RawMetadata, folder: str, names: list[str]) -> Iterator[str]:
    # twine doesn't send the field for older metadata, in which its files had no fixed place.
    with suppress(InvalidVersion):
        if Version(metadata.get("metadata_version", "")) >= Version("2.4"):
            for file in metadata.get("license_files", []):
                if f"{folder}/{file}" not in names:
                    yield f"PyPI needs the License-File {file} in {folder}/. Correct license-files."


def _entry_point_problems(content: bytes) -> Iterator[str]:
    parser = configparser.ConfigParser(delimiters=["="])
    parser.optionxform = str  # type: ignore[assignment, method-assign]  # names keep their case
    try:
        parser.read_string(content.decode())
    except (UnicodeError, configparser.Error) as error:
        yield f"PyPI can't read its entry_points.txt ({error}). Correct the entry points."
        return
    for group in filter(parser.has_section, ["console_scripts", "gui_scripts"]):
        for name in parser[group]:
            if not re.fullmatch(r"[\w.-]+", name):
                yield f"PyPI refuses the script {name!r}. Name it with letters, digits and `_.-`."
