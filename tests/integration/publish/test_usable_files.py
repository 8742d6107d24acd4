"""What is uploaded can be used, and arrives whole or not at all."""

import tarfile

import pytest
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


def test_the_sdist_must_hold_the_headers_that_were_compiled(fresh, index):
    fresh.create("before-build = 'echo \"#define MADE 1\" > csrc/made.h'").aim(index.url)
    files = {"include/answer.h": "#define ANSWER 40", "vendor/deep.h": "#define DEEP 1"}
    fresh.write(files | {"csrc/answer.c": ANSWER_C, "include/unused.h": ""})
    (fresh.root / "csrc/linked").symlink_to("../vendor")
    commit_all(fresh.root)
    fresh.build()
    headers = ["csrc/linked/deep.h", "include/answer.h"]
    assert fresh.manifest[0]["files_read"] == sorted(["csrc/answer.c", "csrc/module.c", *headers])
    output = fresh.publish("--force", status=1)
    assert f"built from: {', '.join(headers)}." in output and "MANIFEST.in" in output
    assert index.uploads == []

    commit_all(fresh.write({"MANIFEST.in": f"include VERSION {' '.join(headers)}"}).root)
    fresh.build()
    assert "sent 2 files" in fresh.publish("--force")


@pytest.mark.exhaustive
def test_the_sdist_must_hold_what_setup_py_reads(fresh, index):
    fresh.create("").aim(index.url)
    pure_package(fresh, "name='tiny', description=open('about.txt').read()", {"about.txt": "a"})
    output = fresh.publish("--force", status=1)
    assert "about.txt" in output and "MANIFEST.in" in output and index.uploads == []


def test_no_target_gets_what_pypi_would_refuse_or_an_lfs_pointer(fresh, index, tmp_path):
    with pypiserver(tmp_path / "own") as url:
        own = f'targets.own = {{ repository-url = "{url}", password-env = "TWINE_PASSWORD" }}'
        fresh.create("").aim(index.url, own)
        arguments = "name='tiny', classifiers=['Topic :: Kilns'], package_data={'': ['*.bin']}"
        pure_package(fresh, arguments, {"tiny/weights.bin": POINTER})
        assert "LFS pointer in place of tiny/weights.bin" in fresh.publish("--force", status=1)
        pure_package(fresh, arguments, {"tiny/weights.bin": "", "README": POINTER})
        for flags in (["--dry-run"], []):
            output = fresh.publish("--force", *flags, status=1)
            for file in ("tiny-1.0-py3-none-any.whl", "tiny-1.0.tar.gz"):
                assert f"{file}: PyPI knows no classifier 'Topic :: Kilns'" in output
            assert "tiny-1.0.tar.gz: it holds git LFS pointers in place of README" in output
    assert index.uploads == [] and not list((tmp_path / "own").iterdir())


def test_an_old_setuptools_gives_names_that_pypi_takes(fresh, index):
    fresh.create('requires = ["setuptools==68.2.2"]').aim(index.url)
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
    fresh.create(table).aim(index.url, limit)
    commit_all(fresh.write({"csrc/answer.c": types + "int answer(void) { return 1; }"}).root)
    fresh.build()
    output = fresh.publish("--force", status=1)
    assert "of it is debug information" in output and "fewer archs" not in output
    assert 'LDFLAGS = "-Wl,--strip-debug"' in output

    fresh.configure(table + 'env.LDFLAGS = "-Wl,--strip-debug"').aim(index.url, limit).build()
    assert "sent 1 file" in fresh.publish("--force")


def test_the_sdist_must_hold_the_headers_of_a_one_step_build(fresh, index):
    link = "gcc -shared -fPIC -Iinclude csrc/answer.c csrc/second.c -o tiny/libone.so"
    fresh.create(f'before-build = "{link}"').aim(index.url)
    commit_all(fresh.write({"csrc/second.c": "#include <two.h>", "include/two.h": ""}).root)
    fresh.build()
    assert "csrc/second.c, include/two.h." in fresh.publish("--force", status=1)
