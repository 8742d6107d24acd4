import os
import subprocess

import pytest
from elftools.elf.elffile import ELFFile
from support import CUDA_MATRIX, make_wheel, wait_until


def refused(project):
    project.fail()
    assert project.wheels == []
    return project.jobs[0]["detail"]


def shared_library(path, soname, code="int helper(void) { return 5; }"):
    path.parent.mkdir(exist_ok=True)
    argv = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{soname}", "-o", path]
    subprocess.run(argv, input=code.encode(), check=True)


def test_an_architecture_that_is_missing(project, toolkit):
    project.package("cuda", f'NVCC, FLAGS = {toolkit.nvcc!r}, ["-arch=sm_80"]')
    project.configure('matrix = { cuda = ["13.0"] }\narchs = ["8.0", "9.0"]')
    assert "has no code for sm_90; it has sm_80" in refused(project)


def test_a_cuda_cell_whose_build_skipped_its_kernels_and_the_default_archs(project):
    project.package("pure").configure('matrix = { cuda = ["13.0"] }')
    assert "holds no device code" in refused(project)
    log = (project.root / project.jobs[0]["log"]).read_text()
    assert "archs: 8.0 9.0 10.0 12.0+PTX, the default for CUDA 13.0" in log


def test_an_undefined_symbol_even_if_it_is_never_called(project):
    project.package("c").write(
        {"csrc/more.cpp": "int absent(float); int f() { return absent(1); }"}
    )
    detail = refused(project.configure())
    assert "check 'symbols'" in detail and "absent(float)" in detail


def test_a_module_that_imports_only_in_the_build_environment(project):
    project.package("c").write({"tiny/__init__.py": "import setuptools"})
    assert "No module named 'setuptools'" in refused(project.configure())


def test_requirements_are_installed_but_not_extras_and_the_wheel_is_not_cached(project, cache):
    options = "[options]\ninstall_requires = six\n[options.extras_require]\nmore = iniconfig\n"
    check = "import six, importlib.util as u; assert not u.find_spec('iniconfig')"
    name = f"tiny/only_{os.urandom(4).hex()}.py"
    project.package("c").write({"setup.cfg": options, "tiny/__init__.py": check, name: ""})
    project.configure().build()
    assert not list(cache.glob(f"packages/uv/*/*/{name}"))


def test_metadata_that_twine_rejects(project):
    project.package("pure").configure()
    project.write({"setup.cfg": "[metadata]\nlong_description = `broken <link\n"})
    assert "check 'twine'" in refused(project)


def test_a_failing_test_command(project):
    assert "exit 3" in refused(project.package("pure").configure('test-command = "exit 3"'))


def test_bundled_torch_and_cuda_libraries_are_named(project):
    names = ["libcublas.so.12", "libcudart-1a2b3c4d.so.13", "libtorch.so"]
    for name in names:
        shared_library(project.package("c").root / "tiny" / name, name)
    detail = refused(project.configure('prebuilt = ["tiny/lib*"]'))
    assert f"bundles {', '.join('tiny/' + name for name in names)}" in detail


def test_a_downloaded_wheel_is_not_passed_off_as_built(project, server):
    project.package("c").configure().build()
    ready_made = project.wheels[0].rename(server.folder / "tiny-1.0-py3-none-linux_x86_64.whl")
    project.forget_wheels()
    backend = f"""
        import subprocess, urllib.request
        def build_wheel(folder, config_settings=None, metadata_directory=None):
            subprocess.run("echo 'int main() {{}}' > a.c && gcc a.c", shell=True, check=True)
            name = {ready_made.name!r}
            urllib.request.urlretrieve("{server.url}/" + name, folder + "/" + name)
            return name
    """
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    project.write({"backend.py": backend}).configure(system)
    assert "this build did not compile tiny/_C." in refused(project)


def test_other_libraries_are_copied_in_and_cuda_and_build_paths_are_left_out(project, tmp_path):
    shared_library(tmp_path / "outside/libhelper.so", "libhelper.so")
    folder = str(tmp_path / "outside")
    options = f"libraries=['helper', 'cuda'], library_dirs=[{folder!r}]"
    project.package("cuda", f"options = dict({options}, runtime_library_dirs=[{folder!r}])")
    project.write(
        {"csrc/uses.c": "int helper(), cuInit(); int f() { return helper() + cuInit(0); }"}
    )
    project.configure(CUDA_MATRIX).build()

    assert project.in_wheel(".so") and folder.encode() not in project.in_wheel("linux-gnu.so")
    assert b"libhelper-" in project.in_wheel("RECORD") and b"libcu" not in project.in_wheel(
        "RECORD"
    )
    (tmp_path / "module.so").write_bytes(project.in_wheel("linux-gnu.so"))
    with (tmp_path / "module.so").open("rb") as file:
        tags = list(ELFFile(file).get_section_by_name(".dynamic").iter_tags())
    assert {"libcudart.so.13", "libcuda.so.1"} <= {getattr(tag, "needed", None) for tag in tags}
    paths = [
        getattr(tag, kind) for tag in tags for kind in ("rpath", "runpath") if hasattr(tag, kind)
    ]
    assert paths == ["$ORIGIN/../tiny.libs:$ORIGIN/../nvidia/cu13/lib"]
    assert b"Requires-Dist: nvidia-cuda-runtime>=13.0,<14\n" in project.in_wheel("METADATA")


def test_a_build_path_alone_is_dropped_and_the_tag_is_honest(project):
    project.package("c", "options = dict(runtime_library_dirs=[os.getcwd(), '/opt/build-only'])")
    code = "#define _GNU_SOURCE\n#include <unistd.h>\nint answer(void) { return gettid(); }"
    project.write({"csrc/answer.c": code}).configure().build()
    assert b"/opt/build-only" not in project.in_wheel(".so")
    # gettid came with glibc 2.30.
    assert int(project.wheels[0].name.split("manylinux_2_")[1].partition("_")[0]) >= 30


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An altered package discards all downloads, which must not hit those of other tests."""
    monkeypatch.setenv("WHEELKILN_CACHE", str(tmp_path / "cache"))


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize("size", [100, 9 << 20])
def test_a_build_that_writes_into_an_installed_package(project, server, monkeypatch, size):
    version = f"1.{size}"
    make_wheel(
        server.folder, "victim", version, {"victim/__init__.py": "", "victim/data": "0" * size}
    )
    monkeypatch.setenv("UV_FIND_LINKS", str(server.folder))
    find = "import victim; data = victim.__path__[0] + '/data'\n"
    project.configure(f'requires = ["victim=={version}"]')

    project.package("pure", find + "os.chmod(data, 0o644); open(data, 'a').write('1')")
    output = project.build(succeeds=size == 100)
    assert size == 100 or "victim/data was changed in place" in output

    project.package("pure", find + f"assert os.path.getsize(data) == {size}").build()


@pytest.mark.usefixtures("own_cache")
def test_a_package_that_a_killed_build_altered_is_not_used(project, server, monkeypatch):
    size = 9 << 20
    make_wheel(server.folder, "victim", "3", {"victim/__init__.py": "", "victim/data": "0" * size})
    monkeypatch.setenv("UV_FIND_LINKS", str(server.folder))
    find = "import victim; data = victim.__path__[0] + '/data'\n"
    written = server.folder / "written"
    alter = "os.chmod(data, 0o644); open(data, 'a').write('1')\n"
    wait = f"open({str(written)!r}, 'w').close(); import time; time.sleep(600)"
    project.configure('requires = ["victim"]').package("pure", find + alter + wait)
    run = project.start()
    wait_until(written.exists)
    run.kill()
    run.communicate()

    project.package("pure", find + f"assert os.path.getsize(data) == {size}")
    assert "victim/data was changed in place by another build" in project.fail()
    project.build()


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize("test_command", ["", "true"])
def test_an_import_that_writes_into_a_requirement(project, server, monkeypatch, test_command):
    version = f"2.{len(test_command)}"
    make_wheel(server.folder, "victim", version, {"victim/__init__.py": "", "victim/data": "0"})
    monkeypatch.setenv("UV_FIND_LINKS", str(server.folder))
    find = "import os, victim; data = victim.__path__[0] + '/data'\n"
    project.package("pure").configure(f'test-command = "{test_command}"')
    project.write({"setup.cfg": f"[options]\ninstall_requires = victim=={version}\n"})

    project.write({"tiny/__init__.py": find + "open(data, 'a').write('1')"})
    assert "victim/data was changed in place" in refused(project)

    project.write({"tiny/__init__.py": find + "assert os.path.getsize(data) == 1"}).build()
