"""A kind of job that lists the files of each planned wheel."""

import zipfile
from contextlib import contextmanager

from wheelkiln.jobs.base import JobKind
from wheelkiln.model.plan import Job
from wheelkiln.model.results import Outcome


class ListingKind(JobKind):
    name = "listing"

    def select(self, selection):
        if reason := self.context.change.touches(["listing.cfg"]):
            selection.select(self.name, "tiny", reason)

    def require(self, selection):
        for name in selection.selected(self.name):
            selection.require("wheel", name, "it is to be listed")

    def candidates(self, selection, earlier):
        return [
            Job(
                id=f"listing-{wheel.id}",
                kind=self.name,
                name=wheel.name,
                cell=wheel.cell,
                needs=[wheel.id],
                reason=reason,
                title=f"{wheel.title} listing",
            )
            for wheel in earlier
            if wheel.kind == "wheel" and (reason := selection.reason(self.name, wheel.name))
        ]

    @contextmanager
    def runner(self, run_context):
        def run(job_context):
            [wheel_id] = job_context.job.needs
            entry = run_context.wheels[wheel_id]
            with zipfile.ZipFile(run_context.wheelhouse.folder / entry.file) as wheel:
                return Outcome("passed", " ".join(wheel.namelist()))

        yield run
