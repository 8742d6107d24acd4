"""`junit.xml`: a suite for each kind of job, and a case for each job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .files import log_tail, write_text
from .text import printable, title

_ELEMENTS = {"failed": "failure", "timeout": "failure", "blocked": "error", "skipped": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def write_junit(root: Path, output: Path, jobs: Sequence[Mapping[str, Any]]) -> None:
    suites = Element("testsuites", name="wheelkiln")
    for kind in dict.fromkeys(job["kind"] for job in jobs):
        suite = SubElement(suites, "testsuite", name=kind)
        suite.extend([_case(root, job) for job in jobs if job["kind"] == kind])
    for group in (suites, *suites):
        cases = list(group.iter("testcase"))
        group.set("tests", str(len(cases)))
        group.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
        for attribute, tag in _COUNTS.items():
            group.set(attribute, str(len(list(group.iter(tag)))))
    indent(suites)
    write_text(output / "junit.xml", tostring(suites, "unicode") + "\n")


def _case(root: Path, job: Mapping[str, Any]) -> Element:
    # `printable` also keeps out the characters that XML can't hold.
    name, detail = printable(title(job)), printable(job["detail"].expandtabs(4))
    case = Element("testcase", classname=job["kind"], name=name, time=f"{job['seconds']:.3f}")
    SubElement(SubElement(case, "properties"), "property", name="gpus", value=str(job["gpus"]))
    # `flakyFailure` is Maven Surefire's, which most readers know.
    if tag := "flakyFailure" if job.get("flaky") else _ELEMENTS.get(job["status"]):
        result = SubElement(case, tag, message=detail.partition("\n")[0])
        if tag != "skipped":
            result.set("type", job["status"])
            result.text = detail
            SubElement(case, "system-out").text = log_tail(root, job)
    return case
