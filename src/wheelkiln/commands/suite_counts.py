"""Learns how many tests a command ran, since a suite that skips every test exits with 0."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

_PLUGIN = "wheelkiln_counts"
_NOTHING_COLLECTED = 5
_RAN = ("passed", "failed", "xfailed", "xpassed", "error")
_PYTEST = re.compile(r"^=+ (\d+ \w+(?:, \d+ \w+)*) in \d+\.\d+s.* =+$", re.MULTILINE)
# See `run` in https://github.com/python/cpython/blob/main/Lib/unittest/runner.py
_UNITTEST = re.compile(r"^Ran (\d+) tests? in \S+\n\nOK(?: \(skipped=(\d+))?", re.MULTILINE)


class SuiteCounter:
    """Counts the tests of one command. `folder` is for its plug-in, and must be new."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "counts.jsonl"
        info = folder / f"{_PLUGIN}-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_PLUGIN}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[pytest11]\n{_PLUGIN} = {_PLUGIN}\n")
        shutil.copy(Path(__file__).with_name("scripts") / f"{_PLUGIN}.py", folder)
        self._file.touch()
        # An image's test runs as the image's user.
        self._file.chmod(0o666)

    def variables(self, env: Mapping[str, str], site: Path | None) -> dict[str, str]:
        """Return what to add to `env`, for pytest in the environment that has `site`, or in any."""
        added = {"WHEELKILN_TEST_COUNTS": str(self._file)}
        if site:
            (site / f"{_PLUGIN}.pth").write_text(f"{self.folder}\n", encoding="utf-8")
        else:
            added["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), str(self.folder)]))
        if env.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
            added["PYTEST_PLUGINS"] = ",".join(filter(None, [env.get("PYTEST_PLUGINS"), _PLUGIN]))
        return added

    def read(self, output: str) -> dict[str, int] | None:
        """Return the counts that are not 0, or None if neither pytest nor unittest ran."""
        sessions = list(map(json.loads, self._file.read_bytes().splitlines()))
        sessions = sessions or list(_sessions_in(output))
        if not sessions:
            return None
        return dict(sum(map(Counter, sessions), Counter[str]()))


def _sessions_in(output: str) -> Iterator[dict[str, int]]:
    """Yield the counts that unittest printed, or a pytest whose environment lacks the plug-in."""
    for total, skipped in _UNITTEST.findall(output):
        not_run = int(skipped or 0)
        yield {"passed": max(int(total) - not_run, 0), "skipped": not_run}
    for summary in _PYTEST.findall(output):
        yield {name: int(count) for count, name in map(str.split, summary.split(","))}


def ran_nothing(counts: Mapping[str, int] | None) -> bool:
    """Return whether there was a suite, and none of its tests ran."""
    return counts is not None and not any(name in counts for name in _RAN)


def only_skipped(status: int, counts: Mapping[str, int] | None) -> bool:
    """Return whether a command ran no test, and had no other fault."""
    # pytest collects nothing if whole modules skip themselves, and then exits with 5:
    # https://docs.pytest.org/en/stable/reference/exit-codes.html
    has_skipped_modules = status == _NOTHING_COLLECTED and "skipped" in (counts or {})
    return ran_nothing(counts) and (not status or has_skipped_modules)


def describe_counts(counts: Mapping[str, int] | None) -> str:
    """Return the counts in brackets after a space, in pytest's words, or else nothing."""
    text = ", ".join(f"{count} {name}" for name, count in (counts or {}).items())
    return f" ({text})" if text else ""
