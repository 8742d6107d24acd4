import itertools
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from support import write_files

from wheelkiln.launcher import paths
from wheelkiln.launcher.events import CompileStats
from wheelkiln.launcher.settings import Settings
from wheelkiln.system.cache_dir import Cache
from wheelkiln.toolchain.shims import install_launcher

pytest.register_assert_rewrite("plain_comparison")
from plain_comparison import FEWER_HEADERS  # noqa: E402


@dataclass
class Compiled:
    process: subprocess.Popen
    job: Path
    cuobjdump: str

    def wait(self, succeeds=True):
        self.output = self.process.communicate()[0]
        assert (self.process.returncode == 0) == succeeds, self.output
        self.tally = CompileStats(str(self.job))
        self.tally.update()
        return self

    @property
    def object(self):
        return (self.job / "out.o").read_bytes()

    @property
    def hit(self):
        return self.tally.files_hit == 1

    def counts(self, step):
        return self.tally.compiles[step]["hit"], self.tally.compiles[step]["miss"]

    @property
    def steps(self):
        return [span["step"] for span in self.tally.spans]

    def dump(self, *options):
        return subprocess.check_output([self.cuobjdump, *options, self.job / "out.o"], text=True)

    def call(self):
        """What `int answer()` in the object returns."""
        (self.job / "main.cpp").write_text("int answer(); int main() { return answer(); }")
        libraries = Path(self.cuobjdump).parents[1] / "lib64"
        link = ["g++", "main.cpp", "out.o", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lcudart"]
        subprocess.run(link, cwd=self.job, check=True)
        return subprocess.run([self.job / "a.out"]).returncode


class Launcher:
    """The launcher in front of the real g++ and nvcc. `site` stands where torch's headers do."""

    def __init__(self, folder, toolkit):
        self.folder = folder
        self.source = folder / "source"
        self.site = folder / "site"
        self.toolkit = toolkit
        self._numbers = itertools.count()
        self.settings = Settings(
            store=str(folder / "store"),
            machine=str(folder / "machine"),
            job="",
            compilers={"cc": shutil.which("gcc"), "c++": shutil.which("g++"), "nvcc": toolkit.nvcc},
            archs=["8.0"],
        )

    def write(self, files):
        write_files(self.source, files)

    def start(self, file, *flags, source=None, site=None, more_roots=(), **changes):
        source, site = source or self.source, site or self.site
        job = self.folder / f"job{next(self._numbers)}"
        roots = {str(source): paths.SOURCE, str(site): paths.SITE, self.toolkit.root: paths.TOOLKIT}
        roots.update(more_roots)
        settings = replace(self.settings, job=str(job), shims=str(job / "bin"), roots=roots)
        install_launcher(Cache(), replace(settings, **changes), sys.executable)
        tool = "nvcc" if file.endswith(".cu") else "g++"
        argv = [job / "bin" / tool, "-c", source / file, "-o", job / "out.o", *flags, f"-I{site}"]
        if tool == "nvcc":
            argv.append(FEWER_HEADERS)
        process = subprocess.Popen(
            argv,
            cwd=source,
            env={**os.environ, "SOURCE_DATE_EPOCH": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        return Compiled(process, job, f"{self.toolkit.root}/bin/cuobjdump")

    def compile(self, *arguments, succeeds=True, **options):
        return self.start(*arguments, **options).wait(succeeds)

    def uncached(self, *arguments, **options):
        empty = str(self.folder / f"empty{next(self._numbers)}")
        return self.compile(*arguments, **{**options, "store": empty, "fingerprints": False})

    def wrapped_gxx(self, script):
        """Compilers whose g++ first runs `script` whenever it is asked to compile."""
        wrapper = self.folder / f"g++{next(self._numbers)}"
        real = self.settings.compilers["c++"]
        wrapper.write_text(
            f'#!/bin/sh\ncase " $* " in *" -c "*) {script};; esac\nexec {real} "$@"\n'
        )
        wrapper.chmod(0o755)
        return {**self.settings.compilers, "c++": str(wrapper)}

    def varying_cicc(self, *values):
        """Compilers whose cicc writes the next of these values in place of the constant 1234.

        The real one varies only on large kernels, and only now and then.
        """
        root, queue = self.folder / "toolkit", self.folder / "values"
        shutil.copytree(self.toolkit.root, root, copy_function=os.symlink)
        (root / "bin/nvcc").unlink()
        shutil.copy(self.toolkit.nvcc, root / "bin/nvcc")
        queue.write_text("".join(f"{value}\n" for value in values))

        cicc = root / "nvvm/bin/cicc"
        cicc.unlink()
        cicc.write_text(
            f'#!/bin/sh\n{self.toolkit.root}/nvvm/bin/cicc "$@" || exit\n'
            f'sed -i "s/, 1234;/, $(head -1 {queue});/" *.ptx && sed -i 1d {queue}\n'
        )
        cicc.chmod(0o755)
        return {**self.settings.compilers, "nvcc": str(root / "bin/nvcc")}


@pytest.fixture
def launcher(tmp_path, toolkit):
    return Launcher(tmp_path, toolkit)
