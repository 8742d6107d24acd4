"""Decides what each session plans: which kind of job, and for which change."""

import msgspec

from wheelkiln.config.project import Project, overlay
from wheelkiln.config.request import Request
from wheelkiln.config.ticket import Trial
from wheelkiln.errors import ConfigError
from wheelkiln.jobs.base import ASKED_FOR, PlanContext
from wheelkiln.matrix.compatibility import check_compat_overrides
from wheelkiln.repo.change import Change, everything, find_change
from wheelkiln.repo.ci_event import asked_run, read_event
from wheelkiln.repo.template_fields import read_template_fields

from .nightly import pin_nightly
from .planner import PlannedRun, make_plan

_SESSIONS: dict[str, tuple[str | None, bool]] = {
    "wheels": ("wheel", False),
    "ext": ("ext", False),
    "tests": ("test", False),
    "examples": ("example", True),
    "images": ("image", True),
    "publish": ("publish", True),
    "ci": (None, True),
}
"""Each session's kind of job, or None for every kind, and whether it asks git what changed."""


def plan_session(
    session: str, project: Project, request: Request, *, offline: bool = False
) -> PlannedRun:
    """Plan a session. With `offline`, no ref is pinned, and no publish target is asked."""
    check_compat_overrides(project.config)
    if session == "nightly":
        return _plan_nightly(project, request, offline=offline)
    if session == "ci" and (publishes := _scheduled_nightly(project, request)) is not None:
        request = msgspec.structs.replace(request, publish=publishes)
        return _plan_nightly(project, request, offline=offline)
    if session == "ci" and (planned := _plan_trial(project, request, offline=offline)):
        return planned

    kind, uses_change = _SESSIONS[session]
    if uses_change and not request.release.resume:
        change = _find_change(project, request)
    else:
        change = Change(None, None, everything=ASKED_FOR)
    fields = read_template_fields(project, request)
    context = PlanContext(project, request, change, fields, only_kind=kind, is_offline=offline)
    # `nox -s ci` on a laptop must hold no surprise, so it uploads only in CI.
    may_upload = session == "publish" or (session == "ci" and read_event() is not None)
    return make_plan(context, follows_changes=uses_change, may_upload=may_upload)


def _scheduled_nightly(project: Project, request: Request) -> bool | None:
    """If a schedule or a manual run asks for a nightly, return whether that one publishes."""
    if ticket := request.distribution.ticket:
        return ticket.publish if ticket.nightly else None
    asked = asked_run(project.config.ci.schedules)
    if asked not in ("nightly", "nightly-publish") or request.base or request.all:
        return None
    return asked == "nightly-publish"


def _plan_nightly(project: Project, request: Request, *, offline: bool) -> PlannedRun:
    pushes = request.publish and request.push is not False
    request = msgspec.structs.replace(request, nightly=True, push=pushes)
    change = everything(project, "a nightly")
    fields = read_template_fields(project, request) if offline else pin_nightly(project, request)
    context = PlanContext(project, request, change, fields, only_kind=None, is_nightly=True)
    return make_plan(context, follows_changes=True, may_upload=request.publish)


def _plan_trial(project: Project, request: Request, *, offline: bool) -> PlannedRun | None:
    """Plan a run that builds and tests with a framework's newest version, if one is asked for."""
    ticket, warnings = request.distribution.ticket, list[str]()
    asked = "" if ticket or request.base or request.all else asked_run(project.config.ci.schedules)
    if ticket and ticket.trial:
        trial = ticket.trial
    elif asked not in ("upgrade", "upgrade-nightly"):
        return None
    elif offline:
        trial = Trial({}, {})
        warnings.append("the run will ask the indexes for a newer version than this plan shows")
    else:
        from .upgrade.trial import find_trial

        trial = find_trial(project, warnings, nightly=asked == "upgrade-nightly")
    project, request = _with_trial(project, trial), msgspec.structs.replace(request, push=False)
    change, fields = everything(project, "a trial"), read_template_fields(project, request)
    kind = "test" if project.config.tests else "wheel"
    context = PlanContext(project, request, change, fields, only_kind=kind, warnings=warnings)
    return make_plan(context, follows_changes=False, may_upload=False)._replace(trial=trial)


def _with_trial(project: Project, trial: Trial) -> Project:
    config = project.config
    wheels = config.wheels | {
        name: msgspec.structs.replace(config.wheels[name], matrix=matrix)
        for name, matrix in trial.matrices.items()
    }
    compat = overlay(config.compat, trial.compat)
    return project._replace(config=msgspec.structs.replace(config, wheels=wheels, compat=compat))


def _find_change(project: Project, request: Request) -> Change:
    if request.all and request.base:
        raise ConfigError("--all selects everything, so it takes no --base. Give one of them.")
    if request.names and (request.all or request.base):
        raise ConfigError("a name chooses what runs, so it takes no --all or --base.")
    if request.distribution.ticket:
        return find_change(project, None, request.distribution.ticket)
    if request.all:
        return everything(project, "--all was given")
    if request.names or request.distribution.job:
        return everything(project, ASKED_FOR)
    return find_change(project, request.base)
