"""Chooses the toolkit and the compilers for a command, preferring those that are installed."""

import os
import re
import shutil
from collections.abc import Callable

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.toolkit import Toolkit, describe_toolkit, installed_toolkits
from wheelkiln.config.schema import Config, Ext
from wheelkiln.environments.installation import Installation
from wheelkiln.errors import ConfigError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import InstalledFramework
from wheelkiln.matrix.cells import make_cell
from wheelkiln.runtime.base import Runtime
from wheelkiln.steps.toolchain import Toolchain, find_toolchain
from wheelkiln.toolchain.gcc import Gcc

_DEFAULT_CUDA = "13.0"
_OTHER_CACHES = ("ccache", "sccache")


def fitting_toolchain(
    host: Runtime, installation: Installation, asked: str | None, note: Callable[[str], None]
) -> Toolchain:
    """Return the toolchain for an environment. `asked` is the value of `--cuda`."""
    framework = _framework_with_cuda(installation)
    wanted = _wanted_cuda(asked, framework)
    toolkit = _installed_toolkit(host, installation, wanted, is_exact=bool(asked))
    values = {
        "python": installation.version,
        "cuda": toolkit.release if toolkit else wanted or _DEFAULT_CUDA,
    }
    if framework:
        values[framework.name] = framework.version or "0"

    named = os.environ.get("CUDA_HOME")
    if named and not (toolkit and toolkit.root == named.rstrip("/")):
        note(f"CUDA_HOME is replaced, since {named} has no nvcc for CUDA {values['cuda']}")
    if not (toolkit or any(host.cache.toolchains.glob(f"cuda-{values['cuda']}-*"))):
        note(f"fetching nvcc {values['cuda']}")
    table = Ext(env={"CUDA_HOME": toolkit.root} if toolkit else {})
    return find_toolchain(host, make_cell(values), table, Config(), installation.python)


def _framework_with_cuda(installation: Installation) -> InstalledFramework | None:
    found = installation.frameworks.items()
    installed = [FRAMEWORKS[name].read_installed(package) for name, package in found]
    return next((framework for framework in installed if framework.cuda), None)


def _wanted_cuda(asked: str | None, framework: InstalledFramework | None) -> str | None:
    if not asked:
        return framework.cuda if framework else None
    version = re.fullmatch(cuda.VERSION_PATTERN, asked.strip())
    if not (version and cuda.exists(version[1], Config())):
        raise ConfigError(f"--cuda: there is no CUDA {asked}. Name one such as {_DEFAULT_CUDA}.")
    return version[1]


def _installed_toolkit(
    host: Runtime, installation: Installation, wanted: str | None, *, is_exact: bool
) -> Toolkit | None:
    """Return the best installed toolkit, or None if one must be fetched.

    torch accepts any toolkit of its own major version. CUDA_HOME's comes first, and then one of
    the very release.
    """
    roots = [*installed_toolkits(host, os.environ), f"/usr/local/cuda-{wanted}"]
    # Some packages require nvcc's wheel alone, without the headers that a compile needs.
    roots += [root for root in installation.cuda_packages if os.path.exists(f"{root}/include/nv")]
    toolkits = [found for root in roots if (found := describe_toolkit(host, root))]
    if wanted is None:
        return next(iter(toolkits), None)

    exact = [toolkit for toolkit in toolkits if toolkit.release == wanted]
    major = wanted.partition(".")[0]
    close = [] if is_exact else [t for t in toolkits if t.release.partition(".")[0] == major]
    named = [t for t in close if t.root == os.environ.get("CUDA_HOME", "").rstrip("/")]
    return next(iter([*named, *exact, *close]), None)


def compilers_by_name(gcc: Gcc, platform: str) -> dict[str, str]:
    """Return the program that each usual name of a compiler is to lead to.

    That is the one that it leads to now, unless the machine has no gcc that fits the toolkit.
    """
    # Debian's Python builds extensions with the long names.
    long = f"{platform}-linux-gnu-"
    fitting = dict.fromkeys(["cc", "gcc", f"{long}gcc"], gcc.cc)
    fitting |= dict.fromkeys(["c++", "g++", f"{long}g++"], gcc.cxx)
    if gcc.prefix:
        return fitting
    found = {name: find_compiler(name) for name in fitting}
    return {"gcc": gcc.cc, "g++": gcc.cxx} | {name: path for name, path in found.items() if path}


def find_compiler(name: str) -> str | None:
    """Return the program that a name leads to, past the links that other caches put in front."""
    for folder in os.get_exec_path():
        found = shutil.which(name, path=folder or ".")
        if found and os.path.basename(os.path.realpath(found)) not in _OTHER_CACHES:
            return os.path.abspath(found)
    return None
