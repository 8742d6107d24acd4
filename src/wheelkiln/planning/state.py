"""A plan, with what each kind has decided about its jobs."""

from typing import Any

import msgspec

from wheelkiln.config.templates import TemplateFields
from wheelkiln.config.ticket import Ticket
from wheelkiln.jobs.example.plan import Example
from wheelkiln.jobs.ext.plan import Extension
from wheelkiln.jobs.image.graph import ImageSpec
from wheelkiln.jobs.publish.plan import ReleasePlan
from wheelkiln.jobs.test.plan import Suite
from wheelkiln.jobs.wheel.plan import WheelTarget
from wheelkiln.model.plan import Plan


class Work(msgspec.Struct):
    plan: Plan
    facts: TemplateFields = msgspec.field(default_factory=TemplateFields)
    targets: dict[str, WheelTarget] = {}
    images: dict[str, ImageSpec] = {}
    suite: Suite | None = None
    extension: Extension | None = None
    examples: dict[str, Example] = {}
    intent: ReleasePlan | None = None
    uploads: bool = False
    """Whether the publish job may run: `nox -s ci` on a laptop must hold no surprise."""
    pushes: bool = False
    is_nightly: bool = False
    records: list[dict[str, Any]] | None = None
    """The report's jobs, once it has run."""

    def ticket(self) -> Ticket:
        facts, plan = self.facts, self.plan
        date = facts.fields["date"]() if facts.fields else ""
        return Ticket(
            plan.head,
            date,
            dict(facts.chosen),
            dict(facts.pins),
            dict(facts.unresolved),
            plan.base,
            plan.everything,
            self.is_nightly,
            self.uploads,
        )

    def describe_needs(self) -> None:
        """Tell the plan what decides where a job can run."""
        plan = self.plan
        for job in plan.jobs:
            spec = self.images.get(job.id if job.kind == "image" else "".join(job.needs[:1]))
            if job.tags and spec:
                is_for_arm = spec.platforms == ("linux/arm64",)
                travels = bool(spec.given) or (self.pushes and not spec.is_local)
            else:
                is_for_arm = job.cell.get("platform") == "aarch64" and job.kind in ("wheel", "test")
                # Its tests run in the image that it was built in.
                travels = job.kind == "wheel" and plan.portable.issuperset(job.needs)
            plan.for_arm |= {job.id} if is_for_arm else set()
            plan.portable |= {job.id} if travels else set()
