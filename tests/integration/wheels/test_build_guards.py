"""Builds that must not pass in silence, whatever their wheel looks like."""

import pytest
from sample_wheels import MODULE, module, sample
from support import make_wheel, wait_until

from wheelkiln.errors import WheelkilnError


def refused(project):
    project.fail()
    assert project.wheels == []
    return project.jobs[0]["detail"]


def test_a_cuda_cell_whose_build_skipped_its_kernels_and_the_default_archs(project):
    project.package("pure").configure('matrix = { cuda = ["13.0"] }')
    assert "holds no device code" in refused(project)
    log = (project.root / project.jobs[0]["log"]).read_text()
    assert "archs: 7.5 8.0 8.6 9.0 10.0 12.0+PTX, the default for CUDA 13.0" in log


@pytest.mark.parametrize(
    ("code", "message"),
    [("import setuptools", "No module named 'setuptools'"), ("open({0!r})", "FileNotFoundError")],
)
def test_a_module_that_imports_only_where_it_was_built(project, code, message):
    write = f"open('tiny/__init__.py', 'w').write({code!r}.format(os.path.abspath('setup.py')))"
    assert message in refused(project.package("pure", write).configure())


def test_a_downloaded_wheel_is_not_passed_off_as_built(project, server):
    ready_made = sample(server.folder, {MODULE: module()})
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


def test_native_code_and_a_missing_extension_must_be_accepted(project):
    before = """
        options = dict(extra_compile_args=["-march=native"])
        real_setup = setup
        def setup(ext_modules, **rest):
            optional = Extension("tiny.fast", ["bad.c"], optional=True)
            real_setup(ext_modules=[*ext_modules, optional], **rest)
    """
    project.package("c", before).write({"bad.c": "not C"})
    accepted = []
    for risk in ("native-cpu", "missing-extension"):
        output = project.configure(top=f"accept = {accepted}").fail()
        assert f'"{risk}" to tool.wheelkiln.accept' in output
        accepted.append(risk)
    project.configure(top=f"accept = {accepted}").build()
    warnings = "\n".join(project.jobs[0]["warnings"])
    assert "-march=native" in warnings and "optional extension tiny.fast" in warnings


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ('skip-checks = ["imports"]', "Did you mean 'import'"),
        ('replace-dependencies.torch = ">=2"', "is not a requirement"),
    ],
)
def test_a_key_that_would_fail_after_the_build_is_refused_before_it(project, key, message):
    assert message in project.package("pure").configure(key).invoke("plan", "--all").stderr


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
def test_an_import_that_writes_into_a_requirement(steps, tmp_path, monkeypatch, test_command):
    make_wheel(tmp_path, "victim", "1.0", {"victim/__init__.py": "", "victim/data": "0"})
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))

    def check(code):
        find = "import os, victim; data = victim.__path__[0] + '/data'\n"
        wheel = sample(tmp_path, {"tiny/__init__.py": find + code}, ["victim"])
        return steps.check(wheel, stops=True, test_command=test_command)

    with pytest.raises(WheelkilnError, match="victim/data was changed in place"):
        check("open(data, 'a').write('1')")
    assert check("assert os.path.getsize(data) == 1")["import"].status == "passed"
