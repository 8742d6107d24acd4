"""Rules about the source that import-linter can't express."""

import ast
import re
import subprocess
import sys
from collections import Counter

import pytest
from support import REPOSITORY

SOURCE = REPOSITORY / "src/wheelkiln"
# For each plug-in: the words that are its own, and the places that may use them.
VOCABULARIES = {
    "torch": (
        r"(?i)torch",
        [
            "frameworks/torch/",
            "frameworks/__init__.py",
            "launcher/",
            # CUDA's builder images and its list of architectures are named after torch.
            "accelerators/cuda/spec.py",
            # Public names: keys, stored fields and their order, and the parameters of `shell`.
            "config/schema.py",
            "config/project.py",
            "artifacts/index_state.py",
            "artifacts/manifest.py",
            "model/cell.py",
            "tasks.py",
            # Advice and help.
            "cli/doctor.py",
            "system/cache_dir.py",
            # torchrun's port variables.
            "buildenv/user_script.py",
        ],
    ),
    "tensorflow": (
        r"(?i)tensorflow|\bTF_",
        [
            "frameworks/tensorflow/",
            "frameworks/__init__.py",
            "tasks.py",
            "artifacts/index_state.py",
        ],
    ),
    "cuda": (
        # The axis is called `cuda` everywhere, and `nvcc-flags` is a public key.
        r"(?i:nvcc(?!.flags)|cuobjdump|libcud|ptxas|\bsm_|\.cuh?\b)|nvidia|\bCUDA_[A-Z]",
        [
            "accelerators/cuda/",
            "launcher/",
            "frameworks/",
            # These read the launcher's events or write its settings, by the names of its steps.
            "buildenv/compilers.py",
            "report/compile_times.py",
            # It finds the first error in any compiler's output.
            "system/excerpt.py",
            # A manifest field, and help.
            "jobs/wheel/record.py",
            "system/cache_dir.py",
        ],
    ),
}


def modules():
    for file in sorted(SOURCE.rglob("*.py")):
        yield file.relative_to(SOURCE).as_posix(), ast.parse(file.read_text())


def code_of(module):
    """Return a module's source without comments and docstrings."""
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(None)
    return ast.unparse(module)


@pytest.mark.parametrize("plug_in", VOCABULARIES)
def test_a_plug_ins_knowledge_stays_in_its_folder(plug_in):
    words, homes = VOCABULARIES[plug_in]
    users = [name for name, module in modules() if re.search(words, code_of(module))]
    assert users and [name for name in users if not name.startswith(tuple(homes))] == []


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name.lstrip("_")
        for _, module in modules()
        for node in ast.walk(module)
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_the_launcher_needs_only_the_standard_library():
    script = f"import sys; sys.path.append({str(SOURCE)!r}); import launcher.main"
    assert subprocess.run([sys.executable, "-I", "-S", "-c", script]).returncode == 0
