"""A pytest plug-in that appends the counts of pytest's summary to a file, as a line of JSON."""

from __future__ import annotations

import json
import os
from typing import Any

_OUTCOMES = ("failed", "passed", "skipped", "deselected", "xfailed", "xpassed", "error")
# Taken out, so that xdist's workers, and any pytest that a test starts, count nothing.
_FILE = os.environ.pop("WHEELKILN_TEST_COUNTS", "")


def pytest_unconfigure(config: Any) -> None:
    """Record the counts of a session that has collected tests."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if _FILE and reporter and not (config.option.help or config.option.version):
        counts = {name: len(reporter.stats.get(name, ())) for name in _OUTCOMES}
        with open(_FILE, "a", encoding="utf-8") as file:
            file.write(json.dumps(counts) + "\n")
