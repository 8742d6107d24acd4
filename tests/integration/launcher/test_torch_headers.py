"""Fingerprints and light headers, with torch's own headers."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import header_calls
import pytest
from header_audit import write_audit

from wheelkiln.indexes.settings import read_indexes
from wheelkiln.launcher import paths
from wheelkiln.launcher.light_headers.cuts import AUDITS
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log
from wheelkiln.toolchain.python import Python
from wheelkiln.toolchain.venv import Environment

pytestmark = [pytest.mark.torch, pytest.mark.second_tier]

KERNEL = """
    #include <cstdint>
    #include <tuple>
    #include <ATen/cuda/detail/PhiloxCudaStateRaw.cuh>
    #include <ATen/cuda/detail/UnpackRaw.cuh>
    #include <torch/headeronly/core/TensorAccessor.h>
    using Pointer = torch::headeronly::RestrictPtrTraits<uint64_t>::PtrType;
    __global__ void k(at::PhiloxCudaState state, int n, Pointer out, Pointer in) {
      auto [seed, offset] = at::cuda::philox::unpack(state);
      out[0] = in[0] + seed * C10_WARP_SIZE;
      out[n] = in[0] + offset * CUDA_MAX_THREADS_PER_BLOCK;
    }
"""
STATE = "ATen/cuda/detail/PhiloxCudaStateRaw.cuh"
MACROS = "torch/headeronly/macros/Macros.h"
MUTATIONS = {
    "layout": (STATE, "Payload seed_", "uint64_t first; Payload seed_"),
    "pragma": (
        STATE,
        r"(?s)namespace at \{.*// namespace at",
        r"#pragma pack(1)\n\g<0>\n#pragma pack()",
    ),
    "inline function": (
        "ATen/cuda/detail/UnpackRaw.cuh",
        r"\+ arg.offset_intra",
        "- arg.offset_intra",
    ),
    "constant": (MACROS, "PER_BLOCK = 1024", "PER_BLOCK = 512"),
    "macro": (MACROS, "\n#define C10_WARP_SIZE 32", "\n#define C10_WARP_SIZE 64"),
    "qualifier": ("torch/headeronly/core/TensorAccessor.h", r"T\* __restrict__;", "T*;"),
}


def test_only_host_edits_to_torchs_headers_reuse_device_code(launcher):
    host = Host(Cache(), read_indexes(), Log(), launcher.folder, this_platform())
    environment = Environment(host, Python(sys.executable, "", ""), launcher.folder / "env")
    environment.install(["torch===2.14.1"], "installing torch")
    shutil.copytree(environment.site / "torch/include", launcher.site)
    shutil.rmtree(environment.path)
    launcher.settings.varying_roots = [paths.SITE]
    launcher.settings.fingerprint_seconds = -1
    launcher.settings.archs = ["8.0+PTX"]
    launcher.write({"a.cu": KERNEL})
    arguments = ("a.cu", "-std=c++20", "--expt-relaxed-constexpr")
    original_ptx = launcher.compile(*arguments).dump("--dump-ptx")

    host_edit = (STATE, "namespace at {", "inline int added() { return 1; }\nnamespace at {")
    for name, (header, old, new) in {**MUTATIONS, "host": host_edit}.items():
        text = (launcher.site / header).read_text()
        (launcher.site / header).write_text(re.sub(old, new, text, count=1))
        cached = launcher.compile(*arguments)
        if name == "host":
            assert cached.object == launcher.uncached(*arguments).object
        assert cached.counts("cicc") == ((1, 0) if name == "host" else (0, 1)), name
        assert (cached.dump("--dump-ptx") == original_ptx) == (name == "host"), name
        (launcher.site / header).write_text(text)


@pytest.fixture(params=sorted(Path(AUDITS).iterdir()), ids=lambda file: file.name.split("-")[1])
def audited(request, launcher):
    """An audit's record, and the headers of that torch."""
    host = Host(Cache(), read_indexes(), Log(), launcher.folder, this_platform())
    environment = Environment(host, Python(sys.executable, "", ""), launcher.folder / "env")
    environment.install([f"torch==={request.param.name.split('-')[1]}"], "installing torch")
    return request.param, environment.site / "torch/include"


@pytest.mark.exhaustive
def test_an_audit_is_what_clang_finds_in_that_torch(launcher, audited):
    record, include = audited
    version = record.name.split("-")[1]
    fresh = write_audit(version, include, sysconfig.get_path("include"), launcher.folder / "audits")
    assert (fresh.name, fresh.read_text()) == (record.name, record.read_text())


@pytest.mark.exhaustive
def test_every_call_of_torchs_api_means_the_same_under_light_headers(audited, record_property):
    found = header_calls.compare(audited[1], sysconfig.get_path("include"))
    record_property("calls", found[:3])
    assert found.differing == []
    assert found.called > 0.98 * found.functions > 9000
    assert len(found.compared) == 2 and min(found.compared) > 100_000
