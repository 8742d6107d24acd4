"""Sets up what a build runs under: its variables, the launcher, and a hook in its Pythons."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from wheelkiln.commands.variables import own_variables, search_path
from wheelkiln.config.schema import Ext, Wheel
from wheelkiln.frameworks import FRAMEWORKS, framework_of
from wheelkiln.launcher.api import Arch, GpuRecord, Machine, Settings, paths
from wheelkiln.toolchain.gcc import Gcc
from wheelkiln.toolchain.shims import install_launcher

from .base import Progress, StepOptions, source_date_epoch
from .cell_system import system_variables
from .toolchain import Toolchain, cxx_standard

_PLAIN_LINKER_FLAG = re.compile(r"-pthread|-Wl,(?!.*(?:rpath|-R|-L))[-\w,=]+")


class Build(NamedTuple):
    """A build of a wheel or of `ext`: its settings, and the folders that it uses."""

    name: str
    table: Wheel | Ext
    archs: list[Arch]
    source: Path
    environment: Path
    site: Path
    activation: Mapping[str, str]
    """The variables under which `python` is the environment's."""
    varying_axes: tuple[str, ...] = ()


def build_variables(
    build: Build, toolchain: Toolchain, options: StepOptions, progress: Progress
) -> dict[str, str]:
    """Return a build's variables, and install the launcher unless it is turned off."""
    runtime, home, framework = toolchain.runtime, toolchain.cuda_home, framework_of(toolchain.cell)

    def run_python(code: str) -> str:
        what = "importing the framework"
        return runtime.run(["python", "-c", code], what, env=build.activation).output

    env = (
        framework.build_variables(run_python, toolchain.cell.cuda, build.archs) if framework else {}
    )
    own = own_variables(build.table)
    env |= _defaults(toolchain, options) | own | dict(build.activation)
    env["PATH"] = search_path(env["PATH"], own, runtime)
    if home:
        env |= home.variables(build.archs)
    env |= system_variables(toolchain, runtime.env | env)

    gcc, programs = toolchain.gcc, runtime.work / "cuda/bin"
    uses_launcher = isinstance(build.table, Ext) or build.table.launcher
    python = toolchain.python.executable if runtime.is_container else sys.executable
    if gcc and uses_launcher:
        settings = _launcher_settings(build, toolchain, gcc, programs, options)
        env |= install_launcher(runtime.cache, settings, python) | _link_commands(toolchain)
        for known in FRAMEWORKS.values():
            env |= known.launcher_variables(has_cuda=bool(home))
        progress.follow_compiles(settings)
    elif toolchain.is_portable:
        env |= {"CC": "gcc", "CXX": "g++"} | _link_commands(toolchain)
    elif gcc:
        env |= {"CC": gcc.cc, "CXX": gcc.cxx}
    if home or (gcc and uses_launcher):
        env["PATH"] = f"{programs}{os.pathsep}{env['PATH']}"

    # A package may import torch although its matrix has no such axis.
    if build.archs or (framework and framework.startup_script) or isinstance(build.table, Ext):
        folders = [_install_startup_hook(runtime.work), (runtime.env | env).get("PYTHONPATH")]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if build.archs:
        env["WHEELKILN_CAPABILITY"] = str(build.archs[-1].number)
        env[GpuRecord.VARIABLE] = str(runtime.work / GpuRecord.FILE_NAME)
    if build.archs and home and env.get("WHEELKILN_PRETEND_GPU") != "0":
        # It hands over to a real nvidia-smi, if there is one.
        env["PATH"] = f"{home.pretend_a_gpu(build.archs[-1], python)}{os.pathsep}{env['PATH']}"
    return env


def _link_commands(toolchain: Toolchain) -> dict[str, str]:
    """Return Python's commands for linking an extension, for the launcher and with no paths.

    A path would add Python's installation to RPATH. Other flags, such as Debian's
    `-Bsymbolic-functions`, decide which function a call reaches, so they stay.
    """
    code = "import sysconfig; print(sysconfig.get_config_var('LDSHARED'))"
    own = toolchain.runtime.ask([toolchain.python.executable, "-I", "-S", "-c", code]) or ""
    flags = ["-shared", *filter(_PLAIN_LINKER_FLAG.fullmatch, own.split())]
    return {"LDSHARED": " ".join(["gcc", *flags]), "LDCXXSHARED": " ".join(["g++", *flags])}


def _defaults(toolchain: Toolchain, options: StepOptions) -> dict[str, str]:
    """Return the variables that a table's `env` may override."""
    # More than there are cores: the launcher admits compiles, and some only wait for a hit.
    jobs = str(options.cores or Machine().cores() + 2)
    defaults = {
        "MAX_JOBS": jobs,
        "CMAKE_BUILD_PARALLEL_LEVEL": jobs,
        # CMake 4 refuses a project that names a minimum below 3.5, which older ones accept:
        # https://cmake.org/cmake/help/latest/envvar/CMAKE_POLICY_VERSION_MINIMUM.html
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "SOURCE_DATE_EPOCH": str(source_date_epoch()),
        "PYTHONHASHSEED": "0",
        # Cython would keep a committed .c file that is no older than its .pyx. See `cythonize` in
        # https://cython.readthedocs.io/en/latest/src/userguide/source_files_and_compilation.html
        "CYTHON_FORCE_REGEN": "1",
    }
    if toolchain.cuda_home:
        defaults |= {"FORCE_CUDA": "1", **toolchain.cuda_home.search_variables()}
    elif toolchain.cell.is_cpu:
        defaults |= {"FORCE_CUDA": "0", "CUDA_VISIBLE_DEVICES": ""}
    return defaults


def _install_startup_hook(work: Path) -> str:
    """Copy `sitecustomize.py` and the frameworks' start-up scripts, and return their folder."""
    folder = work / "hooks"
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("scripts") / "sitecustomize.py", folder)
    for name, framework in FRAMEWORKS.items():
        if framework.startup_script:
            shutil.copyfile(framework.startup_script, folder / f"wheelkiln_startup_{name}.py")
    return str(folder)


def _launcher_settings(
    build: Build, toolchain: Toolchain, gcc: Gcc, programs: Path, options: StepOptions
) -> Settings:
    runtime, home, table, config = (
        toolchain.runtime,
        toolchain.cuda_home,
        build.table,
        options.config,
    )
    roots = {
        str(build.source): paths.SOURCE,
        str(build.site): paths.SITE,
        str(build.environment): paths.ENVIRONMENT,
        str(programs.parent): paths.CUDA,
        toolchain.python.include: paths.PYTHON,
    }
    compilers = {"cc": gcc.cc, "c++": gcc.cxx}
    if home:
        roots[home.toolkit.root] = paths.TOOLKIT
        # Under -lineinfo, PTX names its headers. One name lets all platforms share cubins.
        roots[f"{home.nvcc.parent}/../{home.target}"] = paths.CUDA_TARGET
        compilers["nvcc"] = str(home.nvcc)
    if gcc.prefix:
        roots[gcc.prefix] = paths.GCC

    standard, is_shipped = str(cxx_standard(toolchain.cell, config)), isinstance(table, Wheel)
    return Settings(
        store=str(runtime.cache.compile),
        machine=str(runtime.cache.machine),
        job=str(toolchain.launcher_folder),
        compilers=compilers,
        roots=roots,
        scope=runtime.scope,
        project=build.name,
        shims=str(programs),
        archs=list(map(str, build.archs)),
        extra_flags={"nvcc": table.nvcc_flags, "c++": table.cxx_flags},
        replaced_flags={
            old: new.replace("{cxx-standard}", standard) for old, new in table.replace_flags.items()
        },
        python_flags=[] if table.debug_info else shlex.split(toolchain.python.cflags),
        light_headers=table.light_headers,
        # It can take a sixth of a file's compile, which only a smaller download repays.
        compress_device_code=is_shipped and bool(home and home.toolkit.may_compress_for_size),
        cores=options.cores or Machine().cores(),
        run=options.run,
        for_other_machines=is_shipped,
        accepts_native_cpu="native-cpu" in config.accept,
        fingerprints=config.cache.fingerprints,
        varying_roots=[
            paths.PYTHON if axis == "python" else paths.SITE for axis in build.varying_axes
        ],
        verify=options.verify_cache,
        remote_requests=options.remote_requests,
    )
