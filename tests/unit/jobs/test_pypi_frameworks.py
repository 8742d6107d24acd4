"""What goes to PyPI must work beside the torch that pip installs from there."""

from types import SimpleNamespace

import pytest
from support import commit_all, make_wheel, write_files

from wheelkiln.config.schema import Config
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.jobs.publish.pypi_frameworks import pin_conflict
from wheelkiln.matrix.cells import make_cell

TWO_CUDAS = 'matrix = { python = ["3.12"], torch = ["2.14.1"], cuda = ["12.6", "13.0", "13.2"] }'
ON_ARM = 'matrix = { python = ["3.12"], torch = ["%s"], cuda = ["13.0"], platform = ["aarch64"] }'
ONLY_12 = 'matrix = { python = ["3.12"], torch = ["2.10", "2.14"], cuda = ["12.6"] }\n'


@pytest.mark.parametrize(
    ("wheel", "variant", "problem"),
    [
        (TWO_CUDAS, "13.0", ""),
        (TWO_CUDAS, "12.6", "built for CUDA 12.6, but the torch 2.14 that pip installs"),
        (TWO_CUDAS, "13.2", 'Name cuda = "13.0" in the matrix, and in'),
        (TWO_CUDAS + "\npin = false", "12.6", ""),
        (TWO_CUDAS + "\nmerge = true", "", ""),
        (ONLY_12 + "merge = true", "", "the torch 2.14 that pip installs"),
        (ON_ARM % "2.11", "", ""),
        (ON_ARM % "2.10", "", "on aarch64 is for the CPU"),
    ],
)
def test_a_release_for_another_cuda_than_pypis_torch_is_refused(project, wheel, variant, problem):
    wheel += '\n[tool.wheelkiln.publish]\nversion-file = "version.txt"\n'
    wheel += f'variant.cuda = "{variant}"' if variant else ""
    commit_all(project.package("pure").write({"version.txt": "1.0"}).configure(wheel).root)
    done = project.invoke("plan", "--all")
    assert bool(done.returncode) == bool(problem) and problem in done.stderr, done.output
    if problem:
        assert (
            project.configure(wheel, 'accept = ["other-cuda"]').invoke("plan", "--all").returncode
            == 0
        )


@pytest.mark.parametrize(
    ("requires", "conflicts"),
    [
        (["nvidia-cuda-runtime>=13.2,<14"], True),
        (["nvidia-cuda-runtime>=13.2,<14", "torch>=2.14"], True),
        (["nvidia-cuda-runtime>=13.2,<14", "torch>=2.15"], False),
        (["nvidia-cuda-runtime>=13.0,<14"], False),
        (["nvidia-cuda-runtime-cu12>=12.9,<13"], False),
        (["nvidia-cublas>=13.3,<14"], True),
        (["nvidia-npp>=13.1,<14"], False),
        ([], False),
    ],
)
def test_a_wheel_that_needs_a_later_runtime_than_torch_pins(tmp_path, requires, conflicts):
    problem = pin_conflict(make_wheel(tmp_path, "tiny", "1", {}, requires), "13.2", Config())
    assert ('Build it with cuda = "13.0"' in (problem or "")) == conflicts


@pytest.mark.parametrize(
    ("cell", "index"),
    [
        ({"python": "3.14", "cuda": "13.0"}, None),
        ({"python": "3.14", "cuda": "13.0", "platform": "aarch64"}, None),
        ({"python": "3.15", "cuda": "13.0"}, "https://download.pytorch.org/whl/cu130"),
        ({"python": "3.15"}, "https://download.pytorch.org/whl/cu130"),
    ],
)
def test_torch_comes_from_its_own_index_where_pypi_lacks_it(tmp_path, cell, index):
    asked = []
    write_files(tmp_path, {"torch/version.py": "cuda = '13.0'"})
    environment = SimpleNamespace(
        site=tmp_path,
        version_of=lambda _: "2.14.1",
        install=lambda *_, env: asked.append(env and env["UV_INDEX"]),
    )
    FRAMEWORKS["torch"].install(environment, make_cell({"torch": "2.14.1", **cell}), Config())
    assert asked == [index]
