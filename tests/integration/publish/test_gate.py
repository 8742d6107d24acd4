"""Every way of sending a wheel asks the same gate."""

import json

import pytest
from pure_release import BACKEND
from sample_wheels import library
from support import commit_all, git

TESTS = '[tool.wheelkiln.tests]\ncommand = "python check.py"\ngpus = 0\n'
SKIPPED_SUITE = "import pytest\npytest.importorskip('a_gpu')\ndef test_kernel(): ...\n"


def refusals(pure, index, *more):
    """Try each way out, and return the messages. Nothing may get out."""
    site = pure.root.with_name("site")
    outputs = []
    for arguments in (["publish", "--force"], ["index", "--output", site], *more):
        done = pure.invoke(*arguments)
        outputs.append(done.stdout + done.stderr)
        assert done.returncode == 1, outputs[-1]
    assert index.files() == {} and not site.exists()
    return outputs


def is_refused(pure, index, reason, *more):
    return all(reason in output for output in refusals(pure, index, *more))


def test_only_a_pass_of_the_committed_tests_opens_it(pure, index):
    pure.set_tables(f"sdist = false\n{TESTS}").write({"check.py": "assert 0"}).commit("1.1")
    pure.build()
    assert is_refused(pure, index, "they have not run")

    pure.write({"check.py": ""}).nox("tests")
    git(pure.root, "checkout", "check.py")
    pure.build()
    assert is_refused(pure, index, "what passed was edited")

    pure.write({"check.py": ""}).commit()
    pure.nox("tests")
    pure.write({"check.py": "assert 0"}).commit()
    pure.build()
    assert is_refused(pure, index, "from another commit")


def test_a_retry_and_a_resume_see_a_later_failure(pure, index, tmp_path):
    check = f"import os; assert not os.path.exists({str(tmp_path / 'broken')!r})"
    pure.set_tables(f"sdist = false\n{TESTS}").write({"check.py": check}).commit("1.1")
    index.intercept = lambda handler, _: "403" if handler.command == "POST" else None
    pure.push(succeeds=False)
    index.intercept = lambda *_: None
    [bundle] = pure.root.glob(".wheelkiln/releases/1.1-*")

    (tmp_path / "broken").touch()
    pure.nox("tests", succeeds=False)
    others = [["publish", "--resume", bundle], ["index", "--bundle", bundle]]
    assert is_refused(pure, index, "its tests failed", *others)


def test_a_suite_that_skips_every_test_releases_nothing(pure, index):
    pure.write({"tests/test_a.py": SKIPPED_SUITE})
    wheel = 'test-command = "pytest tests"\ntest-requires = ["pytest"]'
    pure.set_tables("[tool.wheelkiln.tests]", wheel).commit("1.1")
    output = pure.push(succeeds=False)
    assert "every test was skipped" in output and "its test-command ran no test" in output
    assert [job["status"] for job in pure.jobs] == ["passed", "skipped", "failed"]
    assert (
        "ran no test with no GPU (1 skipped)" in (pure.root / ".wheelkiln/summary.md").read_text()
    )
    assert index.uploads == []


def test_an_untracked_file_or_table_is_never_listed(pure):
    def index_error():
        pure.build()
        return pure.invoke("index").stderr

    pure.write({"tiny/.env": "KEY=1"})
    assert "from a dirty tree" in index_error()
    pure.set_tables(wheel='paths = ["tiny/__init__.py", "!tiny/.env", "backend.py", "VERSION"]')
    assert "dirty tree" in index_error()
    git(pure.root, "commit", "-qam", "Narrow the inputs")
    assert index_error() == ""


def test_a_wheel_from_the_host_that_was_meant_for_an_image(pure, index, monkeypatch):
    monkeypatch.setenv("WHEELKILN_ENGINE", "/bin/false")
    pure.set_tables(wheel='image = "127.0.0.1:1/builder"')
    table = (pure.root / "pyproject.toml").read_text().replace('"host"', '"auto"')
    commit_all(pure.write({"pyproject.toml": table}).root)
    pure.build()
    assert is_refused(pure, index, 'set runtime = "host"')


def test_a_wheel_with_the_first_releases_light_headers(pure, index):
    pure.build()
    [entry] = pure.manifest
    entry |= {"wheelkiln": "0.1.0", "light_header_files": 1}
    pure.write({"wheelhouse/manifest.json": json.dumps({"schema": 1, "wheels": [entry]})})
    assert is_refused(pure, index, "wheelkiln 0.1.0 built it")


@pytest.mark.parametrize(
    ("wheel", "reason"),
    [
        ('before-build = "cat table.txt"', "the wheel's build fails in it"),
        ("", "it lacks 1 file"),
    ],
)
def test_an_sdist_must_give_the_wheel(pure, index, wheel, reason):
    backend = (pure.root / "backend.py").read_text()
    shipped = 'read("tiny/__init__.py", *map(str, pathlib.Path().glob("table.*")))'
    pure.write({"backend.py": backend.replace('read("tiny/__init__.py")', shipped).encode()})
    pure.set_tables(wheel=wheel).write({"table.txt": ""}).commit("1.1")
    assert reason in pure.push(succeeds=False) and index.uploads == []


def test_a_wheel_for_a_newer_system_goes_out_only_if_that_is_accepted(pure, index):
    # gettid came with glibc 2.30.
    pure.write({"tiny/libnewer.so": library("int gettid(void); int f(void) { return gettid(); }")})
    backend = BACKEND.replace('read("tiny/__init__.py")', 'read("tiny/libnewer.so")')
    pure.write({"backend.py": backend})
    pure.set_tables("sdist = false", wheel='prebuilt = ["tiny/*.so"]').commit("1.1")
    pure.build()
    assert is_refused(pure, index, "it needs a newer system than manylinux_2_28")

    table = pure.root / "pyproject.toml"
    accept = '[tool.wheelkiln]\naccept = ["newer-system"]\n'
    table.write_text(table.read_text().replace("[tool.wheelkiln]\n", accept))
    commit_all(pure.root)
    pure.build()
    assert pure.invoke("publish", "--force").returncode == 0 and index.files()
