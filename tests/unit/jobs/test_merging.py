"""The parts of a merged wheel that need no build: its pin, its redirects and its choice."""

import ast
import codecs
import random
import subprocess
import sys
from types import SimpleNamespace

import pytest
from stand_in_driver import install_driver
from support import write_files

from wheelkiln.accelerators.cuda.scripts import driver as driver_script
from wheelkiln.frameworks.jax.scripts.installed_cuda import framework_cuda as jax_cuda
from wheelkiln.frameworks.tensorflow.scripts.installed_cuda import framework_cuda as tf_cuda
from wheelkiln.frameworks.torch.scripts.installed_cuda import framework_cuda as torch_cuda
from wheelkiln.jobs.merge.metadata import held_versions
from wheelkiln.jobs.merge.named_paths import SITE, named_paths
from wheelkiln.jobs.merge.python_files import redirect_source
from wheelkiln.jobs.merge.scripts.selector import choose

MINORS = [f"{major}.{minor}" for major in (1, 2, 3) for minor in range(10)]


@pytest.mark.parametrize("seed", range(20))
def test_the_pin_allows_exactly_the_held_minor_versions(seed):
    rng = random.Random(seed)
    held = rng.sample(MINORS, rng.randint(1, 5))
    specifier = held_versions([f"{minor}.{rng.randint(0, 2)}" for minor in held])
    for ending in (".0", ".7", ".1+cu130", ".0a0+abc.nv26.1"):
        allowed = {m for m in MINORS if specifier.contains(m + ending, prereleases=True)}
        assert allowed == set(held)
    assert not specifier.prereleases


@pytest.mark.parametrize("seed", range(30))
def test_a_redirect_shows_editors_the_modules_own_statements(seed, tmp_path):
    rng = random.Random(seed)
    cookie = rng.choice(["", "# coding: latin-1\n", "#!/usr/bin/env python\n# coding: latin-1\n"])
    docstring = rng.choice(["", '"""é"""\n', "r'é'  # why\n", '(\n"é"\n"more")\n'])
    future = rng.choice(["", "from __future__ import (\n  annotations,\n)\n# note\n"])
    body = rng.choice(["", "from os import sep", "@repr\ndef f():\n  pass\n", "if 1:\n\tx = 'é'\n"])
    text = (cookie + docstring + future + body).replace("\n", rng.choice(["\n", "\r\n"]))
    source = (
        text.encode("latin-1") if cookie else rng.choice([b"", codecs.BOM_UTF8]) + text.encode()
    )
    (tmp_path / "tiny.py").write_bytes(source)
    [redirect] = ast.parse(redirect_source("_tiny_variants", "tiny", tmp_path / "tiny.py")).body
    own = [node for node in ast.parse(source).body if "__future__" not in ast.dump(node)]
    assert list(map(ast.dump, redirect.body[1:])) == list(map(ast.dump, own))


@pytest.mark.parametrize(
    "code",
    [
        'Path(__file__).resolve().parent.parent / "nvidia" / name',
        'pathlib.Path(__file__).parents[1].joinpath("nvidia", name)',
        'p = osp.dirname(__file__)\np = osp.dirname(p)\nosp.join(p, "nvidia", name)',
        'os.path.join(__path__[0], os.pardir, "nvidia", name)',
        'from . import HERE\ndef f(): return f"{HERE}/../nvidia/{name}"',
        'glob(dirname(abspath(__file__)) + "/../nvidia/*")',
    ],
)
def test_a_path_that_a_module_builds_from_its_own_is_read(tmp_path, code):
    files = {"tiny/Cuda.py": code, "tiny/__init__.py": "HERE = Path(__file__).parent"}
    write_files(tmp_path, files)
    assert SITE / "nvidia/*" in named_paths(tmp_path, files)["tiny/Cuda.py"]


CUBINS = {"12.6": ["6.0", "7.0", "8.0"], "12.8": ["7.0", "8.0"], "13.0": ["8.0"]}


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    """Call it with the builds and what is installed, to get the name of the chosen build."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lego", raising=False)

    def run(builds, version="1.2.0", cuda=None, driver=None, gpus=(), abi=None):
        lego = f"compiled_with_cxx11_abi = lambda: {abi}"
        write_files(tmp_path, {"lego/__init__.py": lego, f"lego-{version}.dist-info/METADATA": ""})
        fields = []
        for name in builds.split():
            own = name.partition("/")[2]
            build = {"name": name, "version": name[:3], "cuda": own, "and_later": "+" in name}
            build |= {"cubins": CUBINS.get(own, []), "ptx": CUBINS.get(own, [])[-1:]}
            fields.append(build | {"cxx11_abi": None if abi is None else own == "12.6"})
        wheel = {"package": "tiny", "variable": "TINY", "framework": ["lego"], "builds": fields}
        answers = SimpleNamespace(cuda=lambda: driver, gpus=lambda: gpus)
        try:
            return choose(wheel, lambda *_: cuda, answers).name
        finally:
            sys.modules.pop("lego", None)

    return run


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        ({"cuda": "12.8"}, "1.2/12.8"),
        ({"cuda": "12.9"}, "1.2/12.8"),
        ({"cuda": "12.4"}, "1.2/12.6"),
        ({"cuda": "12"}, "1.2/12.8"),
        ({"cuda": "cpu"}, "1.2/cpu"),
        ({"driver": (12, 4)}, "1.2/12.8"),
        ({"driver": (13, 0)}, "1.2/13.0"),
        ({"driver": (13, 0), "gpus": [(7, 0)]}, "1.2/12.8"),
        ({"driver": (13, 0), "gpus": [(6, 1)]}, "1.2/12.6"),
        ({"driver": (13, 0), "gpus": [(8, 9), (7, 0)]}, "1.2/12.8"),
        ({"driver": (13, 0), "gpus": [(12, 0)]}, "1.2/13.0"),
        ({"driver": (12, 6), "gpus": [(12, 0)]}, "1.2/12.6"),
        ({}, "1.2/cpu"),
        ({"version": "1.3.0.dev1+cu130"}, "1.3+/13.0"),
        ({"version": "1.10.0", "cuda": "13.2"}, "1.3+/13.0"),
    ],
)
def test_the_nearest_cuda_that_works_is_chosen(chosen, installed, expected):
    assert chosen("1.2/cpu 1.2/12.6 1.2/12.8 1.2/13.0 1.3+/13.0", **installed) == expected


def test_another_major_cuda_is_refused_and_a_variable_overrides_the_choice(chosen, monkeypatch):
    with pytest.raises(ImportError, match=r"no build for lego 1\.2\.0 for CUDA 12\.8\."):
        chosen("1.2/cpu 1.2/13.0", cuda="12.8")
    monkeypatch.setenv("TINY", "CPU")
    assert chosen("1.2/cpu 1.2/13.0", cuda="12.8") == "1.2/cpu"


def test_each_frameworks_cuda_is_read_without_importing_it(tmp_path):
    torch = "__all__ = ['cuda']\n__version__ = '2.9.1+cu128'\ncuda: Optional[str] = '12.8'\n"
    tensorflow = "build_info = OrderedDict([('cuda_compute', ['sm_80']), ('cuda_version', '12.2')])"
    write_files(tmp_path, {"version.py": torch, "python/platform/build_info.py": tensorflow})
    assert (torch_cuda(str(tmp_path), []), tf_cuda(str(tmp_path), [])) == ("12.8", "12.2")
    assert jax_cuda("", ["jax", "jax_cuda12_plugin", "jax_cuda13_plugin-1.dist-info"]) == "12"


@pytest.mark.parametrize(
    ("machine", "cause"),
    [({"driver": (11, 8)}, "this driver"), ({"driver": (13, 0), "gpus": [(7, 0)]}, "this GPU")],
)
def test_a_machine_with_a_gpu_is_told_when_it_gets_the_cpus_build(chosen, machine, cause):
    with pytest.warns(UserWarning, match=f"tiny runs on the CPU: it has no build for {cause}"):
        assert chosen("1.2/cpu 1.2/13.0", **machine) == "1.2/cpu"


def test_a_near_cuda_with_another_cxx_abi_is_not_chosen(chosen):
    with pytest.raises(ImportError, match=r"for CUDA 12\.6 with its C\+\+ ABI"):
        chosen("1.2/12.4", cuda="12.6", abi=True)
    assert chosen("1.2/12.1", cuda="12.4", abi=False) == "1.2/12.1"


@pytest.mark.parametrize(
    ("cuda", "gpus", "answer"),
    [("12.8", [70, 120], "(12, 8) [(7, 0), (12, 0)]"), ("0.0", [], "None []")],
)
def test_the_drivers_library_tells_its_cuda_and_gpus(tmp_path, monkeypatch, cuda, gpus, answer):
    install_driver(monkeypatch, tmp_path, cuda, gpus)
    code = f"from {driver_script.__name__} import *; print(Driver().cuda(), Driver().gpus())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == answer
