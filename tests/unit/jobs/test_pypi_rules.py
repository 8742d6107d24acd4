"""Each of PyPI's rules, on real archives."""

import io
import tarfile
import zipfile

import pytest
from packaging.metadata import parse_email

from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.publish.bundle import BundleFile
from wheelkiln.jobs.publish.pypi_rules import pypi_problems
from wheelkiln.jobs.publish.rules import check_room_on_pypi
from wheelkiln.wheels.contents import lfs_pointers
from wheelkiln.wheels.filenames import read_metadata

HEAD = "Metadata-Version: 2.4\nName: Demo.Ops\nVersion: 1.0\n"
INFO = "demo_ops-1.0.dist-info"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"


def wheel(folder, metadata=HEAD, files=None, name="demo_ops-1.0-py3-none-any.whl"):
    own = {f"{INFO}/METADATA": metadata, f"{INFO}/WHEEL": "", f"{INFO}/RECORD": ""}
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for file, content in (own | (files or {})).items():
            archive.writestr(file, content)
    return folder / name


def sdist(folder, metadata=HEAD, files=None, name="demo_ops-1.0.tar.gz"):
    with tarfile.open(folder / name, "w:gz") as archive:
        for file, content in {"demo_ops-1.0/PKG-INFO": metadata, **(files or {})}.items():
            member = tarfile.TarInfo(file)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    return folder / name


def problems(path):
    return "\n".join(pypi_problems(path, parse_email(read_metadata(path))[0]))


@pytest.mark.parametrize("archive", [wheel, sdist])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("Classifier: Topic :: Kilns", "no classifier 'Topic :: Kilns'"),
        ("Classifier: Natural Language :: Ukranian", "Use 'Natural Language :: Ukrainian'"),
        ("Classifier: Private :: Do Not Upload", "keeps it off PyPI"),
        (f"Project-URL: {'x' * 33}, https://example.org", "labels of 1 to 32"),
        ("Project-URL: Source, git@example.org:a/b.git", "refuses the URL"),
        ("Project-URL: Source,", "refuses the URL"),
        ("Home-page: example.org", "refuses the URL 'example.org'"),
        ("Download-URL: ftp://example.org/a", "refuses the URL"),
        ("Author-email: nobody", "e-mail address 'nobody'"),
        ("Maintainer-email: A <a@localhost>", "e-mail address"),
        (f"Summary: {'x' * 513}", "512 characters"),
        ("Requires-Dist: a @ https://example.org/a.zip", "requirement by URL"),
        ("Provides-Dist: a @ https://example.org/a.zip", "requirement by URL"),
        ("Obsoletes-Dist: a b", "no valid requirement"),
        ("License: MIT\nLicense-Expression: MIT", "Keep only the expression"),
        ("License-File: COPYING", "License-File COPYING"),
    ],
)
def test_metadata_that_is_refused(tmp_path, archive, fields, message):
    assert message in problems(archive(tmp_path, f"{HEAD}{fields}\n"))


def test_what_pypi_takes(tmp_path):
    metadata = HEAD + (
        "Classifier: Environment :: GPU :: NVIDIA CUDA\nHome-page: UNKNOWN\n"
        "Author-email: A <a@example.org>, B <b@example.org>\nMaintainer-email: UNKNOWN\n"
        f"Project-URL: {'x' * 32}, https://example.org/a b\nRequires-Dist: torch==2.14.*\n"
        "License-Expression: MIT\nLicense-File: COPYING\n"
    )
    scripts = "[console_scripts]\nA = a:b\na = a:b\n[other]\nany name = a:b\n"
    files = {f"{INFO}/licenses/COPYING": "", f"{INFO}/entry_points.txt": scripts}
    for platform in ("any", "manylinux2014_x86_64.manylinux_2_17_x86_64", "macosx_14_0_arm64"):
        name = f"demo_ops-1.0-py3-none-{platform}.whl"
        assert problems(wheel(tmp_path, metadata, files, name)) == ""
    assert problems(sdist(tmp_path, metadata, {"demo_ops-1.0/COPYING": ""})) == ""
    assert problems(wheel(tmp_path, HEAD.replace("2.4", "2.1") + "License-File: COPYING\n")) == ""


@pytest.mark.parametrize(
    ("archive", "options", "message"),
    [
        (sdist, {"name": "demo-ops-1.0.tar.gz"}, "under the name demo_ops-1.0.tar.gz"),
        (sdist, {"name": "demo_ops-1.0.0.tar.gz"}, "under the name demo_ops-1.0.tar.gz"),
        (sdist, {"files": {"stray": ""}}, "in one folder"),
        (wheel, {"name": "Demo.Ops-1.0-py3-none-any.whl"}, "starts with demo_ops"),
        (wheel, {"name": "demo_ops-1.0.0-py3-none-any.whl"}, "1.0.0.dist-info/WHEEL"),
        (wheel, {"name": "demo_ops-1.0-py3-none-manylinux_2_36_loongarch64.whl"}, "no manylinux"),
        (wheel, {"name": "demo_ops-1.0-py3-none-macosx_14_2_arm64.whl"}, "no macosx_14_2"),
        (wheel, {"files": {f"{INFO}/entry_points.txt": "[gui_scripts]\na/b = a:b"}}, "'a/b'"),
        (wheel, {"files": {f"{INFO}/entry_points.txt": "a = a:b"}}, "can't read"),
    ],
)
def test_files_that_are_refused(tmp_path, archive, options, message):
    assert message in problems(archive(tmp_path, **options))


def test_a_wheel_that_looks_like_a_zip_bomb(tmp_path):
    assert "50 times its size" in problems(wheel(tmp_path, files={"zeros": bytes(65 << 20)}))


def test_a_new_project_named_like_a_standard_module():
    with pytest.raises(WheelkilnError, match="standard library"):
        check_room_on_pypi([BundleFile("json-1.0.tar.gz", "", 1)], {"json": []}, 100)


def test_only_whole_lfs_pointers_count(tmp_path):
    files = {"lf": POINTER, "crlf": POINTER.replace("\n", "\r\n"), "prose": f"Like:\n{POINTER}"}
    assert lfs_pointers(wheel(tmp_path, files=files)) == ["lf", "crlf"]
    in_folder = {f"demo_ops-1.0/{name}": text for name, text in files.items()}
    assert lfs_pointers(sdist(tmp_path, files=in_folder)) == ["lf", "crlf"]
