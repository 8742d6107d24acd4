"""Runs a shell command through the launcher and with the plain compilers, and compares them.

In a case's text, @SRC@ is the project, @SITE@ is where torch's headers would be, @BOX@ holds both,
@CU@ is the toolkit, and @LEN@ is the length of "@SRC@/". $A has nvcc's flags for the architecture,
and `FEWER_HEADERS`.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from wheelkiln.launcher import paths
from wheelkiln.launcher.archs import Arch, gencode_flags
from wheelkiln.launcher.events import CompileStats
from wheelkiln.launcher.settings import Settings
from wheelkiln.system.cache_dir import Cache
from wheelkiln.toolchain.shims import install_launcher

# nvcc includes <cmath> in every file. This guard leaves out its special functions, such as
# `std::beta`, and so saves a third of a small compile.
FEWER_HEADERS = "-D_GLIBCXX_BITS_SPECFUN_H"
# A type in Thrust's inline namespace. The headers with Thrust's own types take many seconds.
THRUST_TYPE = """#include <thrust/detail/config.h>
THRUST_NAMESPACE_BEGIN struct Type {}; THRUST_NAMESPACE_END
"""


@dataclass
class Case:
    name: str
    files: dict
    command: str
    change: object = None
    """After a first run: files to write, a shell command, or a function that takes the `Box`."""
    then: str | None = None
    """The command to compare after the first run, if it is another."""
    setup: str | None = None
    settings: dict = field(default_factory=dict)
    hit: bool = False
    as_given: bool = False
    """Whether the cache must leave the file alone. Otherwise it must handle it."""
    fingerprinted: bool = False
    """Whether the device code must come from a fingerprint. Otherwise it must not."""
    error: str | None = None
    """For a command that must fail, a part of its message. Any other command must succeed."""

    def __str__(self):
        return self.name


class Cases(list):
    def add(self, *arguments, exhaustive=False, **options):
        marks = [pytest.mark.exhaustive] if exhaustive else []
        self.append(pytest.param(Case(*arguments, **options), marks=marks))


def compare(case, folder, toolkit):
    box = Box(folder, toolkit, case.settings)
    box.apply(case.files)
    box.apply(case.setup)
    if case.change is not None or case.then:
        first, _ = box.run(case.command, launcher=True)
        assert first.returncode == 0, first.stderr
        box.apply(case.change)

    command = case.then or case.command
    ours, stats = box.run(command, launcher=True)
    our_results = box.results(ours)
    plain, _ = box.run(command, launcher=False)
    if case.error:
        # nvcc's own status for an error depends on which of its steps runs first.
        assert plain.returncode and case.error in plain.stderr, plain.stderr
        assert ours.returncode and case.error in ours.stderr, ours.stderr
        return

    assert plain.returncode == 0, plain.stderr
    assert ours.returncode == 0, ours.stderr
    plain_results = box.results(plain)
    if "data" not in our_results:
        plain_results.pop("data", None)
    assert our_results == plain_results
    assert bool(stats.not_cached) == case.as_given, stats.not_cached
    assert stats.files_hit or not case.hit
    assert bool(stats.fingerprinted_files) == case.fingerprinted


def shell(command, **options):
    return subprocess.run(
        command,
        shell=True,
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        **options,
    )


def without_module_ids(text):
    """Blank the ids in private symbols, which differ by design."""
    while found := re.search(r"(\d\d)(?=_(?:GLOBAL__N_|INTERNAL)_[0-9a-f]{8}_)", text):
        text = text[: found.start()] + "ID" + text[found.end() + int(found[1]) :]
    text = re.sub(r"_Z\d+__device_stub", "_Z__device_stub", text)
    module = r"(?:__nv_static_\d+_)?_[0-9a-f]{8}_\d+_\w+?_cu_(?:[0-9a-f]{8}(?:_\d+)?|\w*)"
    return re.sub(rf"{module}|tmpxft_\w+-\d+_", "ID", text)


class Box:
    """One case's folders, and the settings of its launcher."""

    def __init__(self, folder, toolkit, settings):
        self.dir, self.src, self.site = folder, folder / "src", folder / "site"
        self.src.mkdir()
        self.site.mkdir()
        self._toolkit, self._runs = toolkit.root, 0
        own = json.loads(self._fill(json.dumps(settings)))
        compilers = {"cc": shutil.which("gcc"), "c++": shutil.which("g++"), "nvcc": toolkit.nvcc}
        roots = {self.src: paths.SOURCE, self.site: paths.SITE, toolkit.root: paths.TOOLKIT}
        self.settings = {
            "store": str(folder / "store"),
            "machine": str(folder.parent / "machine"),
            "archs": ["8.0+PTX"],
            "project": "demo",
            "roots": {str(real): fixed for real, fixed in roots.items()},
            **own,
            "compilers": compilers | own.get("compilers", {}),
        }

    def _fill(self, text):
        values = {"SRC": self.src, "SITE": self.site, "BOX": self.dir, "CU": self._toolkit}
        values["LEN"] = len(f"{self.src}/")
        return re.sub(r"@([A-Z]+)@", lambda name: str(values[name[1]]), text)

    def apply(self, change):
        if callable(change):
            change(self)
        elif isinstance(change, dict):
            for name, text in change.items():
                file = self.src / self._fill(name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(
                    text if isinstance(text, bytes) else f"{self._fill(text)}\n".encode()
                )
                if text[:2] == "#!":
                    file.chmod(0o755)
        elif change:
            shell(self._fill(change), cwd=self.src, check=True)

    def run(self, command, *, launcher):
        self._runs += 1
        job = self.dir / f"job{self._runs}"
        if launcher:
            settings = Settings(job=str(job), shims=str(job / "bin"), **self.settings)
            install_launcher(Cache(), settings, sys.executable)
        else:
            (job / "bin").mkdir(parents=True)
            for name, tool in {"gcc": "cc", "g++": "c++", "nvcc": "nvcc"}.items():
                real = self.settings["compilers"][tool]
                (job / "bin" / name).write_text(f'#!/bin/sh\nexec {real} "$@"\n')
                (job / "bin" / name).chmod(0o755)
        for output in self.src.rglob("out.*"):
            output.unlink()
        env = os.environ | {
            "PATH": f"{job}/bin:/usr/bin:/bin",
            "SOURCE_DATE_EPOCH": "315532800",
            "A": " ".join([*gencode_flags([Arch.parse(self.settings["archs"][0])]), FEWER_HEADERS]),
            "LD_LIBRARY_PATH": f"{self._toolkit}/lib",
        }
        done = shell(self._fill(command), cwd=self.src, env=env)
        stats = CompileStats(str(job))
        stats.update()
        return done, stats

    def results(self, done):
        """Return all that must be equal: the output, the warnings, and each file named out.*."""
        errors = re.sub(r"\x1b\[[\d;]*[mK]", "", done.stderr).replace(f"{self.src}/", "")
        outputs = sorted(self.src.rglob("out.*"))
        results = {
            "files": outputs,
            "stdout": without_module_ids(done.stdout),
            "warnings": set(re.findall(r"\S.*warning.*|ptxas info +: Used.*", errors)),
        }
        for file in outputs:
            if file.suffix == ".d":
                target, _, rest = file.read_text().replace("\\\n", " ").partition(":")
                read = {(self.src / word).resolve() for word in shlex.split(rest.split("\n")[0])}
                results["depfile"] = target.split(), {f for f in read if self.dir in f.parents}
            elif file.suffix == ".o":
                results |= self._contents(file)
        return results

    def _contents(self, file):
        def lines(command, **options):
            output = shell(f"{command} {shlex.quote(str(file))}", **options).stdout
            output = output.replace("/wheelkiln/src", str(self.src))
            return without_module_ids(output).splitlines()

        code = lines("objdump -d --no-addresses --no-show-raw-insn")
        sections = re.findall(r"\] (\.(?:ro)?data\S*)", "\n".join(lines("readelf -SW")))
        strings = lines("readelf -p " + " -p ".join(sections)) if sections else []
        contents = {
            "code": [re.sub(r"\s*(#.*|<.*>)$", "", line) for line in code if line[:1] == "\t"],
            "symbols": sorted(line[17:] for line in lines("nm -g")),
            "strings": [
                s.partition("]")[2].replace(f"{self.src}/", "") for s in strings if "]" in s
            ],
        }
        data = file.read_bytes()
        if b".nv_fatbin" in data or b"__nv_relfatbin" in data:
            cuobjdump = f"{self._toolkit}/bin/cuobjdump"
            ptx = lines(f"{cuobjdump} -ptx")
            contents["ptx"] = [s for s in ptx if not re.match("identifier|compressed|$", s)]
            cubin = "\n".join(lines(f"{cuobjdump} -elf"))
            contents["kernels"] = re.findall(r"(?m)^\.text\..*((?:\n(?:0x|\w+=).*)+)", cubin)
            assert len(contents["kernels"]) >= "".join(ptx).count(".entry")
        elif sections and b"/wheelkiln" not in data:
            contents["data"] = lines("objdump -s -j " + " -j ".join(sections))[3:]
        return contents
