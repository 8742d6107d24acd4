"""The version is read as each backend reads it. integration/versions asks the real backends."""

import pytest
from packaging.version import Version
from support import commit_all, git, write_files
from version_cases import (
    ATTR,
    IN_FILES,
    IN_TAGS,
    MODULE,
    NEEDS_KEY,
    REGEX,
    WRONG,
    cfg,
    dynamic,
    script,
)

from wheelkiln.cli.init.version import choose_version_file
from wheelkiln.config.project import load_project
from wheelkiln.errors import ConfigError
from wheelkiln.repo.version_file import find_version_file, read_version, version_at
from wheelkiln.run.pipeline import plan_change

PUBLISH = "\n[tool.wheelkiln.publish]\n"


def with_key(files, named):
    return files | {"pyproject.toml": f'{files["pyproject.toml"]}{PUBLISH}version-file = "{named}"'}


def version_now(root):
    return read_version(root, find_version_file(load_project(root)))


def version_before(root):
    return version_at(root, "HEAD", find_version_file(load_project(root)))


def release_reason(root):
    return next(job.reason for job in plan_change(root, None, False).jobs if job.kind == "publish")


@pytest.mark.parametrize("case", [case for case in IN_FILES if case not in NEEDS_KEY])
def test_a_bump_is_seen(tmp_path, case):
    write_files(tmp_path, IN_FILES[case])
    commit_all(tmp_path)
    assert version_now(tmp_path) == Version("1.2")
    write_files(tmp_path, {name: t.replace("1.2", "1.3") for name, t in IN_FILES[case].items()})
    if case == "attr is a tuple":
        write_files(tmp_path, {"dm.py": "__version__ = (1, 3)"})
    assert (version_before(tmp_path), version_now(tmp_path)) == (Version("1.2"), Version("1.3"))


@pytest.mark.parametrize(("case", "named"), NEEDS_KEY.items())
def test_a_computed_version_is_refused_until_the_key_names_its_file(tmp_path, case, named):
    files = IN_FILES[case]
    write_files(tmp_path, files)
    commit_all(tmp_path)
    with pytest.raises(ConfigError, match=r"only running the file.*publish\.version-file"):
        version_now(tmp_path)
    assert choose_version_file(tmp_path, sorted(files), []) == named

    write_files(tmp_path, with_key(files, named) | {named: files[named].replace("1.2", "1.3")})
    assert (version_before(tmp_path), version_now(tmp_path)) == (Version("1.2"), Version("1.3"))


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        (script("", "version=f()", {"VERSION": "1.2"}), "from 1.2 to 1.3"),
        (script("", "version=f()", {"VERSION": "1.3"}), "still 1.3, so the index decides"),
        (script("", "version=f()", {}), "is unknown, so the index decides"),
        (script("", "use_scm_version=True", {"VERSION": "1.3"}), "is unknown, so the index"),
    ],
)
def test_no_release_is_lost_in_the_commit_that_adds_the_key(tmp_path, before, reason):
    write_files(tmp_path, before | {"pyproject.toml": before["pyproject.toml"] + PUBLISH})
    commit_all(tmp_path)
    write_files(tmp_path, with_key(script("", "version=f()", {"VERSION": "1.3"}), "VERSION"))
    commit_all(tmp_path)
    assert reason in release_reason(tmp_path)


@pytest.mark.parametrize("case", IN_TAGS)
def test_a_version_from_git_is_in_no_file(tmp_path, case):
    write_files(tmp_path, IN_TAGS[case])
    assert find_version_file(load_project(tmp_path)) is None


def test_a_bump_in_a_flit_project_plans_a_release(tmp_path):
    files = dynamic("flit", PUBLISH, {"dm/__init__.py": MODULE})
    write_files(tmp_path, files)
    commit_all(tmp_path)
    write_files(tmp_path, {"dm/__init__.py": '__version__ = "1.3"'})
    commit_all(tmp_path)
    assert "from 1.2 to 1.3" in release_reason(tmp_path)


@pytest.mark.parametrize(
    ("case", "named"),
    [
        ("attr names one of two", "dm/__init__.py"),
        ("attr is imported", "./dm/_version.py"),
        ("hatch pattern", "v.h"),
        ("cfg attr", "setup.cfg"),
        ("pdm", "pyproject.toml"),
        ("meson", "meson.build"),
    ],
)
def test_a_named_file_is_read_as_the_backend_reads_it(tmp_path, case, named):
    write_files(tmp_path, with_key(IN_FILES[case], named))
    assert version_now(tmp_path) == Version("1.2")


def test_a_local_version_of_the_backend_does_not_replace_the_named_files(tmp_path):
    table = "[tool.hatch.version]\nsource = 'code'\npath = 'dm.py'\nexpression = 'FULL'"
    files = dynamic("hatch", table, {"dm.py": MODULE + "FULL = __version__ + '+cpu'"})
    write_files(tmp_path, with_key(files, "dm.py"))
    assert version_now(tmp_path) == Version("1.2")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (IN_FILES["cfg attr"], IN_FILES["hatch pattern"]),
        (IN_FILES["package-dir"], IN_FILES["src is not discovered"]),
        (with_key(script("", "version=f()", {"A": "1.2", "B": "9"}), "A"),
         with_key(script("", "version=f()", {"B": "1.2"}), "B")),
        (script("", "version=f()", {"B": "1.2"}), with_key(script("", "version=f()", {}), "B")),
        (script("", "version='1.2'", {"B": "9"}),
         with_key(script("", "version=f()", {"B": "1.2"}), "B")),
    ],
)  # fmt: skip
def test_the_old_version_is_read_by_the_old_commits_settings(tmp_path, before, after):
    write_files(tmp_path, before)
    commit_all(tmp_path)
    write_files(tmp_path, after)
    assert version_before(tmp_path) == version_now(tmp_path) == Version("1.2")


def test_an_old_version_is_read_through_links_and_from_above_the_project(tmp_path):
    write_files(tmp_path, {"VERSION": "1.2"})
    write_files(root := tmp_path / "python", cfg("version = file: V", {}))
    (root / "V").symlink_to("../VERSION")
    commit_all(tmp_path)
    write_files(tmp_path, {"VERSION": "1.3"})
    assert (version_before(root), version_now(root)) == (Version("1.2"), Version("1.3"))
    assert git(root, "log", "--", *find_version_file(load_project(root)).inputs[-1:])


def test_an_old_version_that_cant_be_read_is_unknown(tmp_path):
    write_files(tmp_path, {"pyproject.toml": "["})
    commit_all(tmp_path)
    write_files(tmp_path, IN_FILES["static"])
    assert version_before(tmp_path) is None


def test_a_version_file_that_an_earlier_build_wrote_is_not_believed(tmp_path):
    write_files(tmp_path, dynamic("setuptools", ATTR, {"dm.py": WRONG, ".gitignore": "dm.py"}))
    commit_all(tmp_path)
    with pytest.raises(ConfigError, match="the module dm, which is missing"):
        version_now(tmp_path)


HATCH = "[tool.hatch.version]\npath = 'dm.py'\n"
PROVIDER = f"[tool.scikit-build.metadata.version]\n{REGEX}input = 'dm.py'\n"
SLOW = {"dm.py": f"__version__ = '{'1' * 80}!'"}
COMPUTED = {"dm.py": "VERSION = '3'\nimport a\n__version__ = a.b"}


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        (dynamic("setuptools", ATTR, COMPUTED), "only running the file"),
        (with_key(dynamic("setuptools", ATTR.replace("__version__", "V"), COMPUTED), "dm.py"),
         "the value of V"),
        (dynamic("setuptools", ATTR, {}), "the module dm, which is missing"),
        (dynamic("setuptools", "[tool.setuptools.dynamic]\nversion = 1", {}), "must be a table"),
        (dynamic("setuptools", ATTR, {"setup.py": "setup(package_dir=f())"}), "package_dir"),
        (script("import os", "version=os.environ.get('V', '1.2')", {}), "setup(version)"),
        (script("more = {'version': '1'}\nedit(more)", "**more", {}), "not passed straight"),
        (script("from meta import more", "**more", {}), "whether setup() gets a version"),
        (cfg("version = 1", {"setup.py": "import tool\ntool.main()"}), "whether setup() gets"),
        (script("if a(): setup(version='1')", "version='2'", {}), "more than once"),
        (script("if a(): setup()", "version='2'", {}), "more than once"),
        (script("setup = partial(setup, version='1')", "", {}), "not passed straight"),
        (script("def setup(**k): real(version='1')", "version='2'", {}), "not passed straight"),
        (script("from a import setup as s\ns(version='1')", "", {}), "not passed straight"),
        (cfg("", {"setup.py": "V = '1'\ndef main(V): setup(version=V)"}), "line 2 may set V"),
        (cfg("", {"setup.py": "V = '1'\nsetup(version=V)\nV = '2'"}), "line 3 may set V"),
        (dynamic("setuptools", ATTR, {"dm.py": "def __version__(): return '1'"}), "line 1 may set"),
        (dynamic("hatch", HATCH + r"pattern = '(\d+)+x'", SLOW), "pattern takes too long"),
        (dynamic("hatch", HATCH + "pattern = 'a{9999999999}'", SLOW), "no regular expression"),
        (dynamic("hatch", HATCH + "source = 'code'\nexpression = '('", SLOW), "no Python expr"),
        (dynamic("scikit", PROVIDER + r"remove = '(\d+)+x'", SLOW), "remove takes too long"),
        (dynamic("scikit", PROVIDER + "result = '{value:>1200000000}'", SLOW), "fields like {}"),
        (cfg("version = file: V", {}), "no such file"),
        (cfg("version = 1\nversion = 2", {}), "line 4"),
        (cfg("version = 1\n[egg_info]\ntag_date = 1", {}), "tag_date"),
        (dynamic("hatch", "[tool.hatch.version]\nsource = 'env'", {}), "source 'env'"),
        (dynamic("hatch", HATCH + "pattern = '('", {"dm.py": ""}), "no regular expression"),
        (dynamic("hatch", HATCH + "pattern = '.'", {"dm.py": WRONG}), "no group 'version'"),
        (dynamic("hatch", HATCH, {"dm.py": ""}), "tool.hatch.version.pattern"),
        (dynamic("flit", "", {}), "tool.flit.module.name"),
        (dynamic("pdm", "[tool.pdm.version]\nsource = 'call'", {}), "source 'call'"),
        (dynamic("scikit", "", {}), "tool.scikit-build.metadata.version"),
        (dynamic("meson", "", {"meson.build": "project('a', version: '1' + x)"}), "running Meson"),
        (dynamic("maturin", "", {"Cargo.toml": "package.version.workspace = true"}), "workspace"),
        ({"pyproject.toml": "build-system.build-backend = 'mine'"}, "the backend mine"),
    ],
)  # fmt: skip
def test_what_reading_cant_tell_is_an_error_that_names_the_key(
    tmp_path, monkeypatch, files, problem
):
    if "too long" in problem:
        monkeypatch.setattr("wheelkiln.repo.backends.base._PATTERN_CPU_SECONDS", 0.05)
    write_files(tmp_path, files)
    with pytest.raises(ConfigError, match=r"publish\.version-file") as error:
        version_now(tmp_path)
    assert problem in str(error.value)
