"""Builds the public packages of the corpus, one after another, for one architecture.

Running it again resumes: a finished wheel is up to date, and compiled files are in the cache.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from wheelkiln.config.project import recipes
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.units import duration

CORPUS = [name for name, recipe in recipes().items() if recipe.get("corpus")]
# These take too long on a small machine. Each is configured whole, and then compiles the first of
# this many shards, which is a few files with at least one kernel among them.
SHARDS = {
    "grouped-gemm": 2,
    "gsplat": 15,
    "llama-cpp-python": 150,
    "mmcv": 100,
    "natten": 60,
    "torch-cluster": 12,
}
REPORT = Path(OUTPUT_FOLDER, "report.json")


def build(name: str, options: list[str], *, whole: bool) -> tuple[bool, str]:
    """Build one package. Return whether that passed, and its row of the table."""
    shard = [] if whole or name not in SHARDS else ["--shard", f"1/{SHARDS[name]}"]
    argv = [sys.executable, "-m", "nox", "-s", "wheels", "--", name, "--archs", "8.0"]
    REPORT.unlink(missing_ok=True)
    passed = subprocess.run([*argv, *shard, *options], check=False).returncode == 0
    if not REPORT.exists():
        return False, f"| {name} | failed | | it did not start |"
    job = json.loads(REPORT.read_bytes())["jobs"][0]
    status = "compiled in part" if passed and shard else job["status"]
    detail = job["detail"].partition("\n")[0]
    return passed, f"| {name} | {status} | {duration(job['seconds'])} | {detail} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="nox -s corpus --")
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(CORPUS)}")
    parser.add_argument("--whole", action="store_true", help="build the long ones whole too")
    parser.add_argument("--jobs", help="as for `nox -s wheels`")
    parsed = parser.parse_args()
    if unknown := sorted(set(parsed.names) - set(CORPUS)):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(CORPUS)}")
    options = ["--jobs", parsed.jobs] if parsed.jobs else []
    results = [build(name, options, whole=parsed.whole) for name in parsed.names or CORPUS]
    print("| package | result | time | detail |\n| --- | --- | --- | --- |")
    print(*(row for _, row in results), sep="\n")
    return 0 if all(passed for passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
