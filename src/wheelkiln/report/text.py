"""Plain text: quantities, job titles and the plan."""

from collections.abc import Mapping
from typing import Any

FAILURES = ("failed", "timeout")
_AXIS_PREFIXES = {
    "python": "py",
    "torch": "torch",
    "tensorflow": "tf",
    "cuda": "cuda",
    "platform": "",
}


def duration(seconds: float) -> str:
    whole = round(seconds)
    if whole < 60:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    return f"{whole // 3600}h{whole % 3600 // 60:02}m"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def title(job: Mapping[str, Any]) -> str:
    cell = job.get("cell", {})
    axes = [prefix + cell[axis] for axis, prefix in _AXIS_PREFIXES.items() if axis in cell]
    if tags := job.get("tags"):
        axes = [tags[0].rpartition("/")[2].partition(":")[2]]
    # A wheel's tests and its release have its name.
    suffix = {"test": "tests", "publish": "release"}.get(job.get("kind", ""))
    return " ".join(filter(None, [job["name"], *axes, suffix, job.get("version")]))


def status_of(job: Mapping[str, Any]) -> str:
    return "up to date" if job.get("up_to_date") else "flaky" if job.get("flaky") else job["status"]


def printable(text: str) -> str:
    """File names may hold control characters, or bytes that are no text at all."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def format_plan(plan: Mapping[str, Any]) -> str:
    rows = [("run", job) for job in plan["jobs"]] + [("skip", job) for job in plan["skipped"]]
    width = max((len(title(job)) for _, job in rows), default=0)
    lines = [
        f"{verb:4}  {job['kind']:7} {title(job):{width}}  {job['reason']}" for verb, job in rows
    ]
    count = len(plan["jobs"])
    base = f", compared with {plan['base'][:12]}" if plan["base"] else ""
    return printable("\n".join([*lines, f"{count or 'No'} job{'s' * (count != 1)}{base}."]))
