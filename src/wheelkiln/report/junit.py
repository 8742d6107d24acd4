"""`junit.xml`: a suite for each kind of job, and a case for each job."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from wheelkiln.model.results import JobRecord, JobResult
from wheelkiln.system.files import write_text
from wheelkiln.system.units import printable

from .files import log_tail

_ELEMENTS = {"failed": "failure", "timeout": "failure", "blocked": "error", "skipped": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def write_junit(root: Path, output: Path, results: Sequence[JobResult]) -> None:
    """Write `junit.xml`."""
    suites = Element("testsuites", name="wheelkiln")
    for kind in dict.fromkeys(job.kind for job, _ in results):
        suite = SubElement(suites, "testsuite", name=kind)
        suite.extend(
            [_case(root, job.title, record) for job, record in results if job.kind == kind]
        )
    for group in (suites, *suites):
        cases = list(group.iter("testcase"))
        group.set("tests", str(len(cases)))
        group.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
        for attribute, tag in _COUNTS.items():
            group.set(attribute, str(len(list(group.iter(tag)))))
    indent(suites)
    write_text(output / "junit.xml", tostring(suites, "unicode") + "\n")


def _case(root: Path, title: str, record: JobRecord) -> Element:
    # `printable` also keeps out the characters that XML can't hold.
    name, detail = printable(title), printable(record.detail.expandtabs(4))
    case = Element("testcase", classname=record.kind, name=name, time=f"{record.seconds:.3f}")
    SubElement(SubElement(case, "properties"), "property", name="gpus", value=str(record.gpus))
    # `flakyFailure` is Maven Surefire's, which most readers know.
    if tag := "flakyFailure" if record.flaky else _ELEMENTS.get(record.status):
        result = SubElement(case, tag, message=detail.partition("\n")[0])
        if tag != "skipped":
            result.set("type", record.status)
            result.text = detail
            SubElement(case, "system-out").text = log_tail(root, record)
    return case
