"""What repair does to binaries and requirements, and wheels that must not pass in silence."""

import subprocess
import zipfile
from io import BytesIO

import pytest
from elftools.elf.elffile import ELFFile
from support import make_wheel, stand_in_torch

HELPER = "int helper(void) { return 42; }"
CALLS_HELPER = "int helper(void); int answer(void) { return helper(); }"


def helper_library(folder):
    argv = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libhelper.so"]
    subprocess.run(argv, input=HELPER.encode(), check=True)
    return (folder / "libhelper.so").read_bytes()


def members(project):
    with zipfile.ZipFile(project.wheels[0]) as wheel:
        return wheel.namelist()


def test_a_library_that_a_requirement_installs_stays_out(project, server, monkeypatch, tmp_path):
    files = {"maths/__init__.py": "", "maths/lib/libhelper.so": helper_library(tmp_path)}
    make_wheel(server.folder, "maths", "1.0", files)
    monkeypatch.setenv("UV_FIND_LINKS", str(server.folder))
    link = """
        import maths
        options = dict(libraries=["helper"], library_dirs=[maths.__path__[0] + "/lib"])
    """
    project.package("c", link).write({"csrc/answer.c": CALLS_HELPER})
    project.configure('requires = ["maths"]').fail()
    detail = project.jobs[0]["detail"]
    assert "needs libhelper.so" in detail and "Traceback" not in detail
    assert 'skip-checks = ["auditwheel"]' in detail

    project.write({"setup.cfg": "[options]\ninstall_requires = maths\n"}).build()
    assert not any("libhelper" in name for name in members(project))


@pytest.mark.parametrize(
    "options",
    [
        "libraries=['helper'], library_dirs=[folder], runtime_library_dirs=[folder]",
        "extra_objects=[folder + '/libhelper.so']",
    ],
)
def test_a_sibling_that_is_linked_through_the_build_folder_is_not_copied(project, options):
    before = f"""
        subprocess.check_call("gcc -shared -fPIC helper.c -o tiny/libhelper.so", shell=True)
        folder = os.path.abspath("tiny")
        options = dict({options})
    """
    project.package("c", before).write({"helper.c": HELPER, "csrc/answer.c": CALLS_HELPER})
    project.configure().build()
    assert [name for name in members(project) if "libhelper" in name] == ["tiny/libhelper.so"]


def test_native_code_a_missing_extension_and_an_executable_stack_must_be_accepted(project):
    before = """
        subprocess.check_call("gcc -c bare.s", shell=True)
        options = dict(extra_objects=["bare.o"], extra_compile_args=["-march=native"])
        real_setup = setup
        def setup(ext_modules, **rest):
            optional = Extension("tiny.fast", ["bad.c"], optional=True)
            real_setup(ext_modules=[*ext_modules, optional], **rest)
    """
    project.package("c", before).write({"bare.s": ".text\nnop\n", "bad.c": "not C"})
    accepted = []
    for risk in ("native-cpu", "missing-extension", "executable-stack"):
        output = project.configure(top=f"accept = {accepted}").fail()
        assert f'"{risk}" to tool.wheelkiln.accept' in output
        accepted.append(risk)
    project.configure(top=f"accept = {accepted}").build()
    warnings = "\n".join(project.jobs[0]["warnings"])
    for text in ("executable stack", "-march=native", "optional extension tiny.fast"):
        assert warnings.count(text) >= 1, warnings
    stack = next(ELFFile(BytesIO(project.in_wheel(".so"))).iter_segments("PT_GNU_STACK"))
    assert not stack["p_flags"] & 1


def test_an_abi3_wheel_with_a_module_for_one_python_is_refused(project):
    project.package("c").write({"setup.cfg": "[bdist_wheel]\npy_limited_api = cp310\n"})
    project.configure().fail()
    assert "check 'tags': the wheel's ABI tag is abi3" in project.jobs[0]["detail"]


@pytest.mark.parametrize("kind", ["c", "pure"])
def test_a_package_that_lacks_a_subpackage_is_refused(project, kind):
    # The extension lies beside the package, so importing it doesn't import the package.
    project.package(kind).write(
        {"tiny/__init__.py": "from . import ops", "tiny/ops/__init__.py": ""}
    )
    setup = project.root / "setup.py"
    setup.write_text(setup.read_text().replace('"tiny._C"', '"_C"'))
    project.configure().fail()
    assert "check 'import'" in project.jobs[0]["detail"] and "'ops'" in project.jobs[0]["detail"]


def test_each_error_names_the_key_that_skips_its_check_and_the_manifest_says_so(project):
    project.package("c").write(
        {
            "tiny/__init__.py": "raise RuntimeError('no driver')",
            "setup.cfg": "[options]\ninstall_requires = six<0\n",
        }
    )
    assert 'skip-checks = ["install"]' in project.configure().fail()
    assert 'skip-checks = ["import"]' in project.configure('skip-checks = ["install"]').fail()
    output = project.configure('skip-checks = ["install", "import"]').build()
    checks = project.manifest[0]["checks"]
    assert [checks[name] for name in ("install", "symbols", "import")] == [
        "skipped",
        "passed",
        "skipped",
    ]
    assert "skip-checks leaves out: install, import" in output
    assert "Did you mean 'import'" in project.configure('skip-checks = ["imports"]').fail()


def test_the_check_lends_no_cuda_runtime(project, toolkit):
    # The cell has no CUDA, so nothing makes the wheel require the runtime.
    link = f"options = dict(libraries=['cudart'], library_dirs=['{toolkit.root}/lib'])"
    uses = "int cudaDeviceReset(void); int answer(void) { return cudaDeviceReset(); }"
    project.package("c", link).write({"csrc/answer.c": uses}).configure().fail()
    assert "needs libcudart.so.13" in project.jobs[0]["detail"]


def test_a_stale_pin_on_torch_can_be_loosened(project, server, monkeypatch):
    stand_in_torch(server.folder, "2.14.99", None)
    monkeypatch.setenv("UV_FIND_LINKS", str(server.folder))
    project.package("pure").write(
        {"setup.cfg": "[options]\ninstall_requires =\n torch<2.7.1\n six"}
    )
    matrix = 'matrix = { torch = ["2.14.99"] }\n'
    assert "replace-dependencies can loosen it" in project.configure(matrix).fail()

    project.configure(matrix + 'replace-dependencies = { Torch = "torch>=2", six = "" }').build()
    required = [line for line in project.in_wheel("METADATA").splitlines() if b"Requires-D" in line]
    assert required == [b"Requires-Dist: torch==2.14.*,>=2"]
    assert "is not a requirement" in project.configure('replace-dependencies.torch = ">=2"').fail()


def test_a_requirement_that_the_package_forgot_is_named_and_can_be_added(project):
    project.package("pure").write({"tiny/__init__.py": "import six"}).configure().fail()
    detail = project.jobs[0]["detail"]
    assert 'replace-dependencies = { six = "six" }' in detail and "importlib" not in detail
    project.configure('replace-dependencies = { six = "six>=1" }').build()
    assert b"Requires-Dist: six>=1" in project.in_wheel("METADATA")
