"""Where a workflow installs wheelkiln from."""

import json
import re
import shutil
import tempfile
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import NamedTuple

import yaml

import wheelkiln
from wheelkiln.errors import ConfigError
from wheelkiln.wheels.wheelfile import pack

OWN_WHEEL = f"wheelkiln-{wheelkiln.__version__}-py3-none-any.whl"
_ON_GITHUB = re.compile(
    r"(?:wheelkiln *@ *)?git\+https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?@([\w./-]+)", re.ASCII
)


class GitHubSource(NamedTuple):
    """A commit, tag or branch of a repository on GitHub, which a workflow can call directly."""

    repository: str
    ref: str


def check_source(source: str) -> None:
    """Refuse a source that must not be written into a workflow."""
    if "${{" in source or re.search(r"://[^/]*:[^/]*@|https?://[^/]*@", source):
        raise ConfigError("--source would put credentials or an expression into the workflow.")


def on_github(source: str) -> GitHubSource | None:
    """Return the source's repository and ref, or None if GitHub can't call a workflow there."""
    match = _ON_GITHUB.fullmatch(source)
    # GitHub takes no shortened commit.
    if not match or re.fullmatch(r"[0-9a-f]{7,39}", match[2]):
        return None
    return GitHubSource(match[1], match[2])


def own_source() -> str:
    """Return the git URL and commit that wheelkiln was installed from, or an empty string."""
    with suppress(PackageNotFoundError, ValueError, KeyError):
        origin = json.loads(distribution("wheelkiln").read_text("direct_url.json") or "")
        if re.match(r"https://[^@]*$", origin["url"]):
            return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return ""


def renewed_source(workflow: str) -> str:
    """Return the source that a workflow names, or this wheelkiln's commit of that repository."""
    before = ""
    if used := re.search(r"uses:\s+([\w.-]+/[\w.-]+)/\.github/\w+/wheelkiln\S*@(\S+)", workflow):
        before = f"git+https://github.com/{used[1]}@{used[2]}"
    elif named := re.search(r"""(?i)\bsource:\s+("(?:\\.|[^"\\])*"|[^\n]*)""", workflow):
        with suppress(yaml.YAMLError):
            before = "" if "${{" in named[1] else str(yaml.safe_load(named[1]))
    own = own_source()
    return own if not before or (own and _repository(own) == _repository(before)) else before


def _repository(source: str) -> str:
    return source.rpartition("@")[0].removesuffix(".git")


def own_wheel() -> bytes:
    """Return the running wheelkiln as a wheel. The same code always gives the same bytes."""
    installed = distribution("wheelkiln")
    with tempfile.TemporaryDirectory() as work:
        folder, wheel = Path(work, "files"), Path(work, OWN_WHEEL)
        no_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(wheelkiln.__file__).parent, folder / "wheelkiln", ignore=no_bytecode)

        info = folder / f"wheelkiln-{wheelkiln.__version__}.dist-info"
        (info / "licenses").mkdir(parents=True)
        for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
            (info / name).write_text(installed.read_text(name) or "", encoding="utf-8")
        (info / "WHEEL").write_bytes(
            b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )

        pack(folder, wheel, epoch=0)
        return wheel.read_bytes()
