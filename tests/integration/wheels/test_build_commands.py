"""Builds that are not a plain call of the backend, and what else a table can make of a wheel."""

import os
import shutil
import zipfile

import pytest
from support import CUDA_MATRIX, KERNEL_CU, REPOSITORY, stand_in_torch

from wheelkiln.indexes.settings import read_indexes
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log
from wheelkiln.toolchain.conda import conda_prefix

PACK = """
import sys
from setuptools import Distribution, setup
class Native(Distribution):
    has_ext_modules = lambda self: True
setup(name="tiny", version="1.0", packages=["tiny"], package_data={"tiny": ["*.so"]},
      distclass=Native, script_args=["bdist_wheel", "-d", sys.argv[1]])
"""
BUILD = """
genrule(
    name = "library",
    srcs = ["csrc/kernel.cu"],
    outs = ["libkernel.so"],
    cmd = "nvcc -arch=sm_80 -shared -Xcompiler -fPIC $< -o $@",
)
"""
BAZEL = """
launcher = false
build-command = '''
bazel --batch --output_user_root="$TMPDIR/bazel" build \\
  --disk_cache="$WHEELKILN_BUILD_CACHE" :library
cp bazel-bin/libkernel.so tiny
python pack.py "$WHEELKILN_OUTPUT"
'''
"""


def test_a_build_command_keeps_its_folder_and_must_leave_one_wheel(project):
    command = """
        launcher = false
        build-command = '''
        [ -e "$WHEELKILN_BUILD_CACHE/seen" ] || { touch "$WHEELKILN_BUILD_CACHE/seen"; exit; }
        $CC -shared -fPIC csrc/answer.c -o tiny/libanswer.so
        python pack.py "$WHEELKILN_OUTPUT"
        '''
    """
    project.package("c").write({"pack.py": PACK}).configure(command)
    assert "left 0 wheels" in project.fail()
    project.build()
    assert project.manifest[0]["checks"]["import"] == "passed" and "compiles" not in project.jobs[0]


@pytest.mark.exhaustive
def test_bazel_builds_from_its_disk_cache_the_second_time(project, tmp_path, monkeypatch):
    host = Host(Cache(), read_indexes(), Log(), tmp_path, this_platform())
    prefix = conda_prefix(host, "bazel", ["bazel 6.5.*"])
    (tmp_path / "bin").mkdir()
    # conda-forge's helpers need its libraries.
    wrapper = f'exec {prefix}/bin/bazel "$@" --action_env=LD_LIBRARY_PATH={prefix}/lib'
    (tmp_path / "bin/bazel").write_text(f"#!/bin/sh\n{wrapper}\n")
    (tmp_path / "bin/bazel").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    # Empty stand-ins for the rules that Bazel would download, and that a genrule doesn't use.
    rules = {"rules/WORKSPACE": "", "rules/cc/BUILD": "", "rules/java/BUILD": ""}
    rules["rules/cc/defs.bzl"] = "\n".join(
        f"def {name}(**k): native.{name}(**k)"
        for name in ("cc_toolchain", "cc_toolchain_suite", "cc_library")
    )
    workspace = 'local_repository(name = "rules_cc", path = "rules")'
    project.package("cuda").write(
        {"pack.py": PACK, "BUILD": BUILD, "WORKSPACE": workspace, **rules}
    )
    project.configure(f'{CUDA_MATRIX}env.JAVA_HOME = "{prefix}/lib/jvm"\n{BAZEL}').build()
    assert project.manifest[0]["checks"]["archs"] == "passed"
    project.forget_wheels()
    project.build()
    assert "1 disk cache hit" in project.log("tiny")


def test_features_enter_the_version_and_only_a_full_wheel_gets_the_installers_name(
    project, tmp_path, monkeypatch
):
    stand_in_torch(tmp_path / "torches", "2.14.1+standin", "13.0")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "torches"))
    table = """
        matrix = { torch = ["2.14"], cuda = ["13.0"] }
        archs = ["8.0"]
        features.big-answer = ["-DANSWER=7"]
        installer-name = "tiny-{version}+cu{cuda-major}torch{torch}abi{cxx11-abi}-{python-tag}-{abi-tag}-linux_{platform}.whl"
        test-command = "python -c 'from tiny import _C; print(f\\"is {_C.answer()}\\")'"
    """  # noqa: E501
    project.package("cuda", 'CUDART = "cudart_static"')
    kernel = KERNEL_CU.replace("42", "ANSWER")
    project.write({"csrc/kernel.cu": f"#ifndef ANSWER\n#define ANSWER 42\n#endif\n{kernel}"})
    project.configure(table + '    without = ["big-answer"]').build()
    assert project.manifest[0]["version"] == "1.0+nobiganswer.cu130torch2.14"
    assert "is 7" in project.log("tiny") and not (project.root / "wheelhouse/installer").exists()
    project.configure(table).build()
    [copy] = project.root.glob("wheelhouse/installer/tiny-1.0+cu13torch2.14abiTRUE-cp*-linux_*.whl")
    assert "tiny-1.0+cu13torch2.14abiTRUE.dist-info/RECORD" in zipfile.ZipFile(copy).namelist()
    assert "is not a feature" in project.configure(table + '    without = ["big"]').fail()


@pytest.mark.exhaustive
def test_a_tensorflow_op_is_built_in_a_container(project, builder_image):
    shutil.copytree(REPOSITORY / "examples/tf_softsign", project.root / "op")
    table = """
        source = "op"
        archs = ["8.0"]
        matrix = { python = ["3.11"], tensorflow = ["2.15.1"], cuda = ["12.2"] }
        test-command = "python check.py"
    """
    project.configure(table, f'image = "{builder_image}"', "container").build()
    [entry] = project.manifest
    assert entry["version"] == "0.1.0+cu122tf2.15" and project.checks_not_passed == ["abi"]
    assert b"Requires-Dist: tensorflow==2.15.*" in project.in_wheel("METADATA")
    assert project.in_wheel("RECORD").count(b".so") == 1 and "agrees on" in project.log("tiny")

    other_abi = 'replace-flags."-D_GLIBCXX_USE_CXX11_ABI=1" = "-D_GLIBCXX_USE_CXX11_ABI=0"'
    assert "the other C++ ABI than tensorflow 2.15.1" in project.configure(table + other_abi).fail()
