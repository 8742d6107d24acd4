"""Sets the toolkit and the launcher up, runs the command, and says what was reused."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.devices import find_gpus
from wheelkiln.accelerators.cuda.home import CudaHome
from wheelkiln.accelerators.cuda.toolkit import install_from_pypi
from wheelkiln.cli.build.environment import UserEnvironment
from wheelkiln.cli.options import parse_cores
from wheelkiln.config.project import parse_size
from wheelkiln.config.schema import Config
from wheelkiln.environments.installation import Installation
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.launcher.api import CompileStats, Settings
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.steps.toolchain import Toolchain
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache, remove_tree
from wheelkiln.system.console import print_text
from wheelkiln.system.log import Log

from .child import end_like, run_child
from .home import RunHome
from .toolchain import fitting_toolchain

_PYTHON_NAME = re.compile(r"python[\d.]*t?")
# The second is WSL's.
_DRIVER_DEVICES = ("/dev/nvidiactl", "/dev/dxg")
# A shell's statuses: https://pubs.opengroup.org/onlinepubs/9799919799/utilities/V3_chap02.html
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class RunOptions(NamedTuple):
    """The command line of `wheelkiln run`."""

    argv: list[str]
    python: str | None
    cuda: str | None
    jobs: str | None
    real_headers: bool


def run_command(options: RunOptions) -> int:
    """Run a command with a toolkit and the compile cache, and end as that command did."""
    if not options.argv:
        raise ConfigError("name a command, as in `wheelkiln run -- python train.py`.")
    if sys.platform != "linux":
        raise WheelkilnError("wheelkiln run needs Linux, as nvcc does.")

    cache = Cache()
    folder = cache.work / f"wheelkiln-run-{os.urandom(6).hex()}"
    with cache.in_use(), cache.locked(folder):
        folder.mkdir()
        try:
            with process.supervision():
                env = _set_up(Host(cache, read_indexes(), Log(), folder, this_platform()), options)
            status = _run(options.argv, env)
            stats = CompileStats(str(folder))
            stats.update()
        except KeyboardInterrupt:
            return 130
        finally:
            remove_tree(folder)

        if stats.files_done > stats.files_hit:
            cache.prune(parse_size(Config().cache.max_size, "max-size"), _say)
    for warning in dict.fromkeys(stats.warnings):
        _say(f"warning: {warning}")
    _say(_what_was_reused(stats))
    return end_like(status)


def _say(message: str) -> None:
    # A closed pipe or terminal must not replace the command's status.
    with suppress(OSError):
        if sys.stderr:
            print_text(f"wheelkiln: {message}", sys.stderr)


def _set_up(host: Host, options: RunOptions) -> dict[str, str]:
    """Make the toolkit and the launcher ready, and return the command's variables."""
    cores = 0 if options.jobs is None else parse_cores(options.jobs)
    # The caller's own torch may lie in the user's site folder, or on PYTHONPATH.
    host.env.pop("PYTHONNOUSERSITE")
    host.env |= {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    host.env |= {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    installation = UserEnvironment(host, options.python or _python_of(options.argv[0])).installation
    toolchain = fitting_toolchain(host, installation, options.cuda, _say)
    assert toolchain.gcc
    if toolchain.gcc.prefix:
        _say(f"gcc {toolchain.gcc.version} is used, since this machine has none that fits")

    home = RunHome(toolchain, installation)
    settings = Settings(
        store=str(host.cache.compile),
        machine=str(host.cache.machine),
        job=str(host.work),
        project=os.getcwd(),
        cores=cores,
        run=host.work.name,
        verbatim=True,
        libraries=_library_folders(toolchain, home.cuda, installation),
        fingerprints=False,
        light_headers=not options.real_headers,
    )
    defaults = _default_archs(home.cuda)
    for framework in FRAMEWORKS.values():
        defaults |= framework.launcher_variables(has_cuda=False)
    env = defaults | dict(os.environ) | _toolkit_variables(home.cuda) | home.connect(settings)
    if _is_fetched(home.cuda) and not toolchain.cell.framework:
        # The loader doesn't know this folder. A framework brings a runtime of its own.
        folders = [os.environ.get("LD_LIBRARY_PATH"), str(home.runtime_folder)]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    if not shutil.which("ninja") and (ninja := _ninja_folder(host, home.cuda, installation)):
        env["PATH"] += f"{os.pathsep}{ninja}"
    return env


def _is_fetched(home: CudaHome) -> bool:
    return Path(home.toolkit.root).is_relative_to(home.runtime.cache.toolchains)


def _python_of(program: str) -> str | None:
    """Return the Python that a command will run under, if its name or its path shows that."""
    if _PYTHON_NAME.fullmatch(os.path.basename(program)):
        return shutil.which(program)
    prefix = Path(program).parent.parent
    is_in_environment = any((prefix / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
    return shutil.which(prefix / "bin/python") if "/" in program and is_in_environment else None


def _library_folders(toolchain: Toolchain, home: CudaHome, installation: Installation) -> list[str]:
    folders = ["/usr/include", "/usr/lib/gcc", str(toolchain.runtime.cache.toolchains)]
    return [*folders, home.toolkit.root, installation.include, *installation.sites]


def _default_archs(home: CudaHome) -> dict[str, str]:
    """Return a list of architectures if there is no GPU, since torch would then fail to choose."""
    has_unlisted_gpu = not shutil.which("nvidia-smi") and any(map(os.path.exists, _DRIVER_DEVICES))
    if has_unlisted_gpu or find_gpus().gpus:
        return {}
    return {cuda.ARCH_LIST_VARIABLE: ";".join(map(str, cuda.default_archs(home.toolkit.release)))}


def _toolkit_variables(home: CudaHome) -> dict[str, str]:
    """Return the variables that lead to the toolkit. The caller's search paths are kept."""
    variables = {name: path for name, path in home.variables([]).items() if path}
    for name, folder in home.search_variables().items():
        variables[name] = os.pathsep.join(filter(None, [os.environ.get(name), folder]))
    variables["PATH"] = os.pathsep.join([str(home.path / "bin"), *os.get_exec_path()])
    return variables


def _ninja_folder(host: Host, home: CudaHome, installation: Installation) -> Path | None:
    """Return a folder with ninja, which torch's run-time compiles need.

    It is fetched only along with a fetched toolkit, so an installed one never needs the network.
    """
    own = Path(installation.prefix, "bin")
    if (own / "ninja").exists():
        return own
    if not _is_fetched(home):
        return None
    try:
        folder = host.cache.made_once(
            host.cache.toolchains / f"ninja-{host.platform}",
            lambda into: install_from_pypi(host, ["ninja"], into, "ninja", host.platform),
        )
    except process.CommandFailed:
        _say("warning: ninja can't be fetched. If the command needs it, run `pip install ninja`")
        return None
    return folder / "bin"


def _run(argv: list[str], env: dict[str, str]) -> int:
    program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=env["PATH"])
    try:
        if program:
            return run_child(program, argv, env)
        error = WheelkilnError(f"{argv[0]}: no such command. Check its name, and PATH.")
        error.exit_code = _NOT_FOUND
    except OSError as failure:
        error = WheelkilnError(f"{argv[0]} can't be run: {failure.strerror}.")
        error.exit_code = _NOT_FOUND if isinstance(failure, FileNotFoundError) else _NOT_EXECUTABLE
    raise error


def _what_was_reused(stats: CompileStats) -> str:
    if not stats.files_done:
        return "no file was compiled"
    files = "file" if stats.files_done == 1 else "files"
    line = f"{stats.files_hit} of {stats.files_done} {files} came from the cache"
    if stats.host_code_reused:
        line += f", and the host code of {stats.host_code_reused} more"
    return line
