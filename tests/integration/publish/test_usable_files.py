"""What is uploaded can be used, and arrives whole or not at all."""

import subprocess
import sys
import tarfile

import pytest
import uv
from indexes import pypiserver
from support import commit_all

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 12345\n"
ANSWER_C = """
    #include "../include/answer.h"
    #include "made.h"
    #include "linked/deep.h"
    int answer(void) { return ANSWER + MADE + DEEP; }
"""


def pure_package(release, arguments, files=None):
    setup = f"from setuptools import setup\nsetup(version='1.0', packages=['tiny'], {arguments})"
    commit_all(release.write({"setup.py": setup, **(files or {})}).root)
    release.build()


def test_the_sdist_must_hold_the_headers_that_were_compiled(fresh, index, tmp_path):
    in_one_step = "gcc -shared -fPIC -Iinclude more/one.c more/two.c -o libmore.so"
    before = f"before-build = 'echo \"#define MADE 1\" > csrc/made.h; {in_one_step}'"
    fresh.create_with_setuptools(before).aim(index.url)
    fresh.write({"include/answer.h": "#define ANSWER 40", "vendor/deep.h": "#define DEEP 1"})
    fresh.write({"csrc/answer.c": ANSWER_C, "include/unused.h": ""})
    fresh.write({"more/one.c": "", "more/two.c": "#include <two.h>", "include/two.h": ""})
    (fresh.root / "csrc/linked").symlink_to("../vendor")
    commit_all(fresh.root)
    fresh.build()
    lacking = [
        "csrc/linked/deep.h",
        "include/answer.h",
        "include/two.h",
        "more/one.c",
        "more/two.c",
    ]
    assert fresh.manifest[0]["files_read"] == sorted(["csrc/answer.c", "csrc/module.c", *lacking])
    output = fresh.publish("--force", status=1)
    assert f"built from: {', '.join(lacking)}." in output and "MANIFEST.in" in output
    assert index.uploads == []

    commit_all(fresh.write({"MANIFEST.in": f"include VERSION {' '.join(lacking)}"}).root)
    fresh.build()
    assert "sent 2 files" in fresh.publish("--force")

    install = [uv.find_uv_bin(), "pip", "install", "-q", "--no-cache", "--python", sys.executable]
    subprocess.run([*install, "-t", tmp_path, "-i", f"{index.url}/simple/", "tiny"], check=True)
    check = "from tiny import _C; assert _C.answer() == 42"
    subprocess.run([sys.executable, "-S", "-c", check], cwd=tmp_path, check=True)


@pytest.mark.exhaustive
def test_the_sdist_must_hold_what_setup_py_reads(fresh, index):
    fresh.create_with_setuptools().aim(index.url)
    pure_package(fresh, "name='tiny', description=open('about.txt').read()", {"about.txt": "a"})
    output = fresh.publish("--force", status=1)
    assert "about.txt" in output and "MANIFEST.in" in output and index.uploads == []


def test_no_target_gets_what_pypi_would_refuse_or_an_lfs_pointer(fresh, index, tmp_path):
    with pypiserver(tmp_path / "own") as url:
        own = f'targets.own = {{ repository-url = "{url}", password-env = "TWINE_PASSWORD" }}'
        backend = (fresh.create().aim(index.url, own).root / "backend.py").read_text()
        backend = backend.replace("Name: tiny", r"Name: tiny\nClassifier: Topic :: Kilns")
        backend = backend.replace('"VERSION", "backend.py"', '"README", "VERSION", "backend.py"')
        fresh.write({"backend.py": backend, "README": POINTER})
        commit_all(fresh.root)
        fresh.build()
        for flags in (["--dry-run"], []):
            output = fresh.publish("--force", *flags, status=1)
            for file in (fresh.wheels[0].name, "tiny-1.0.tar.gz"):
                assert f"{file}: PyPI knows no classifier 'Topic :: Kilns'" in output
            assert "tiny-1.0.tar.gz: it holds git LFS pointers in place of README" in output

        shipping = backend.replace('read("tiny/__init__.py")', 'read("tiny/__init__.py", "tiny/a")')
        commit_all(fresh.write({"backend.py": shipping, "tiny/a": POINTER}).root)
        fresh.build()
        assert "LFS pointer in place of tiny/a" in fresh.publish("--force", status=1)
    assert index.uploads == [] and not list((tmp_path / "own").iterdir())


def test_an_old_setuptools_gives_names_that_pypi_takes(fresh, index):
    fresh.create_with_setuptools('requires = ["setuptools==68.2.2"]').aim(index.url)
    pure_package(fresh, "name='Demo-Ops.x'")
    fresh.publish("--force")
    assert sorted(index.files()) == ["demo_ops_x-1.0-py3-none-any.whl", "demo_ops_x-1.0.tar.gz"]
    with tarfile.open(index.folder / "demo_ops_x-1.0.tar.gz") as sdist:
        assert {name.partition("/")[0] for name in sdist.getnames()} == {"demo_ops_x-1.0"}


@pytest.mark.exhaustive
def test_the_advice_on_debug_information_works(fresh, index):
    types = "".join(f"struct s{n} {{ int m{n * 7919}; }};\n" for n in range(5000))
    table = 'env.CFLAGS = "-g -fno-eliminate-unused-debug-types"\n'
    limit = 'max-file-size = "20kB"\nsdist = false'
    fresh.create_with_setuptools(table).aim(index.url, limit)
    commit_all(fresh.write({"csrc/answer.c": types + "int answer(void) { return 1; }"}).root)
    fresh.build()
    output = fresh.publish("--force", status=1)
    assert "of it is debug information" in output and "fewer archs" not in output
    assert 'LDFLAGS = "-Wl,--strip-debug"' in output

    fresh.configure(table + 'env.LDFLAGS = "-Wl,--strip-debug"').aim(index.url, limit).build()
    assert "sent 1 file" in fresh.publish("--force")
