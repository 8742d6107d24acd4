"""Chooses which of the caller's variables the build gets: all that pip would give, less secrets."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from wheelkiln.accelerators.cuda.toolkit import describe_toolkit
from wheelkiln.commands.secret_variables import inherited_variables
from wheelkiln.config.schema import Config
from wheelkiln.model.cell import CPU
from wheelkiln.runtime.host import Host
from wheelkiln.system.log import is_secret_name, redact

_LEFT_OUT = re.compile(
    # The build has a Python environment, installer settings, folders and a repository of its own.
    r"VIRTUAL_ENV\w*|PYTHON[A-Z]+|__PYVENV_LAUNCHER__|(?:PIP|UV)_\w+|(?i:\w+_proxy)|NETRC|TMPDIR"
    r"|WHEELKILN_(?!PRETEND_GPU)\w+|GIT_(?:DIR|WORK_TREE|INDEX_FILE|CEILING_DIRECTORIES)"
    # These would lead past the cell's toolkit, or put another cache in front of the launcher.
    r"|CUDA_(?:HOME|PATH|ROOT|BIN_PATH|TOOLKIT_ROOT_DIR|NVCC_EXECUTABLE)|CUDAToolkit_ROOT"
    r"|CUDACXX|NVCC|PYTORCH_NVCC|CMAKE_\w+_COMPILER_LAUNCHER"
    # The cause of a failure is found in the compilers' English messages.
    r"|LANG|LANGUAGE|LC_\w+"
    # These describe the shell or the login, and would outdate the wheel in each new terminal.
    r"|_|PWD|OLDPWD|SHLVL|PS[0-4]|COLUMNS|LINES|TERM(?:_\w+)?|TMUX(?:_\w+)?|STY|WINDOWID|GPG_TTY"
    r"|SSH_\w+|XDG_SESSION_\w+|DBUS_SESSION_BUS_ADDRESS|DISPLAY|XAUTHORITY"
)
# A log can't hide every value with such a name, but a build can do without them.
_MAY_BE_SECRET = re.compile(
    r"(?:^|_)(?:PASS|PASSPHRASE|PWD|PAT|AUTH|AUTHORIZATION|JWT|COOKIE|DSN|WEBHOOK)(?:$|_)|KEY$",
    re.IGNORECASE,
)
# With a number or a switch as its value, MAX_TOKENS or NUM_KEY_VALUE_HEADS is a setting.
_WORDS_OF_MODELS = re.compile(r"TOKENS|TOKENI[SZ]|KEY_VALUE", re.IGNORECASE)
_NUMBER_OR_SWITCH = re.compile(r"\d{0,9}|true|false|on|off|yes|no", re.IGNORECASE)
_SEARCH_PATHS = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"),
    *("CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH"),
)


def callers_variables(config: Config, passed: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Return the variables for the build, and the names of those that are withheld as secrets.

    `config` may name secrets of its own. The variables in `passed` reach the build by `pass-env`.
    """
    inherited = inherited_variables(config)
    variables, secrets = {}, []
    for name, value in sorted(os.environ.items()):
        if name in passed or _LEFT_OUT.fullmatch(name) or not name.isidentifier():
            continue
        if name in inherited and not _is_secret(name, value):
            variables[name] = value
        else:
            secrets.append(name)
    return variables, secrets


def _is_secret(name: str, value: str) -> bool:
    if _NUMBER_OR_SWITCH.fullmatch(value):
        name = _WORDS_OF_MODELS.sub("", name)
    elif redact(value) != value and not os.path.exists(value.partition(os.pathsep)[0]):
        # It holds another variable's secret, or a URL with credentials.
        return True
    return is_secret_name(name) or _MAY_BE_SECRET.search(name) is not None


def fit_to_cuda(
    variables: dict[str, str], cuda: str, host: Host, say: Callable[[str], None]
) -> dict[str, str]:
    """Return the variables with the caller's CUDA_HOME if it has this release, or else without it.

    A toolkit that is left out also leaves the search paths, where its headers would come first.
    """
    variables = dict(variables)
    if cuda == CPU:
        variables.pop("CUDA_VISIBLE_DEVICES", None)
    if not (named := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")):
        return variables

    home = Path(named).absolute()
    # A distribution's toolkit is spread over /usr, which is no CUDA_HOME.
    is_whole = home != Path("/usr") and (home / "bin/cuobjdump").exists()
    toolkit = describe_toolkit(host, str(home)) if is_whole else None
    if toolkit and toolkit.release == cuda:
        return variables | {"CUDA_HOME": str(home)}

    if cuda != CPU:
        say(f"{named} is not a whole toolkit of CUDA {cuda}, so the build doesn't use it.")
    # A prefix such as conda's holds other libraries too.
    if toolkit and not (home / "bin/python").exists():
        for name in variables.keys() & _SEARCH_PATHS:
            folders = variables[name].split(os.pathsep)
            others = [f for f in folders if not Path(f).resolve().is_relative_to(home.resolve())]
            variables[name] = os.pathsep.join(others)
    return variables
