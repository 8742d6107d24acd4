"""Writes the workflow that a project owns: its triggers, one call, and the release job."""

import json
import re
from typing import Any, get_args

import yaml

from wheelkiln.cli.action.runner import job_minutes
from wheelkiln.cli.action.secrets import registries_of, secret_names
from wheelkiln.config.project import TABLE, check_variables
from wheelkiln.config.schema import Config, Destination, RunKind
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.run.distributed.labels import has_own_runners, hosted_runners

from .source import OWN_WHEEL, on_github

ACTION = ".github/actions/wheelkiln"
JOBS = ".github/workflows/wheelkiln-jobs.yml"

_CHECKOUT = "actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd"
_CHECKOUT_VERSION = "v6.0.2"
_DECLARED_SECRETS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "WHEELKILN_REMOTE_TOKEN",
    "REGISTRY_TOKEN",
)
_TRUSTED = "github.event_name != 'pull_request'"
_FROM_A_FORK = (
    "github.event.pull_request.head.repo.full_name != github.event.pull_request.base.repo.full_name"
)
_MOST_FIELDS = 25
_LONGEST_LINE = 120
# YAML folds a line at the first space after this column.
_FOLD_AFTER = 105

Section = dict[str, Any]


class Caller:
    """A project's workflow. With no `source`, it installs a wheel that lies beside the action."""

    def __init__(self, config: Config, source: str, *, lfs: bool) -> None:
        self._config = config
        self._remote = on_github(source)
        self._lfs = {"lfs": True} if lfs else {}
        # A pull request from a fork gets no variables, and takes the wheel.
        bundled = f"${{{{ vars.WHEELKILN_SOURCE || '{ACTION}/{OWN_WHEEL}' }}}}"
        self._source = {} if self._remote else {"source": source or bundled}

    @property
    def calls_own_copy(self) -> bool:
        """Whether the reusable workflow must lie in the project.

        Another owner's workflow gets none of the project's runners. See
        https://docs.github.com/en/actions/reference/workflows-and-actions/reusing-workflow-configurations
        """
        return not self._remote or has_own_runners(self._config.ci.runners)

    def on_many_runners(self) -> str:
        """Return the workflow that calls the reusable one."""
        return self._workflow({"build": self._call(), "release": self._release()})

    def on_one_runner(self) -> str:
        """Return the workflow that does everything in one job."""
        config, inputs = self._config, {"step": "all", **self._source, **self._called_inputs()}
        lines = [_secret_line(name) for name in self._secret_names()]
        if self._names_a_registry():
            lines += [_secret_line(name, "vars") for name in ("REGISTRY", "REGISTRY_USER")]
        if lines:
            inputs["secrets"] = "".join(lines)
        job: Section = {
            **self._guard(),
            "runs-on": self._one_runner(),
            "timeout-minutes": job_minutes(config),
            "environment": f"${{{{ {_TRUSTED} && 'release' || '' }}}}",
        }
        writes = config.ci.pages_branch or any(target.github_release for target in _targets(config))
        job["permissions"] = {"contents": "write" if writes else "read"}
        job["permissions"] |= self._packages() | self._pages()
        job["steps"] = self._steps("Build, test and publish", inputs, f"{_TRUSTED} && {{}} || ''")
        return self._workflow({"ci": job})

    def _one_runner(self) -> str | list[str]:
        """Return the labels of the runner that does everything. A fork gets one of GitHub's."""
        runners = self._config.ci.runners
        hosted = hosted_runners(runners)
        labels, for_forks = runners.gpu or runners.cpu, hosted.gpu or hosted.cpu
        if labels == for_forks or self._config.ci.self_hosted_forks:
            return labels
        quoted = json.dumps(labels).replace("'", "''")
        return f"${{{{ {_FROM_A_FORK} && '{for_forks}' || fromJSON('{quoted}') }}}}"

    def _workflow(self, jobs: Section) -> str:
        # Only a pull request's runs share a group.
        group = "${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}"
        sections = {
            "name": "wheelkiln",
            "on": _triggers(self._config),
            "permissions": {"contents": "read"},
            "concurrency": {"group": f"wheelkiln-{group}", "cancel-in-progress": True},
            "jobs": jobs,
        }
        text = "\n".join(_dump({key: value}) for key, value in sections.items())
        text = re.sub(r"\n(?=  release:\n    needs)", "\n\n", text).replace("\n'on':", "\non:")
        # zizmor asks for `uses: $/`, which actionlint refuses.
        text = re.sub(r"(?m)^ +uses: \./.*", r"\g<0> # zizmor: ignore[self-repository]", text)
        return text.replace(_CHECKOUT, f"{_CHECKOUT} # {_CHECKOUT_VERSION}")

    def _call(self) -> Section:
        job = self._guard()
        if packages := self._packages():
            job["permissions"] = {"contents": "read", **packages}
        job["uses"] = f"./{JOBS}" if self.calls_own_copy else self._path(JOBS)
        job["with"] = self._remote._asdict() if self._remote else dict(self._source)
        job["with"] |= self._lfs | self._called_inputs()
        # `secrets: inherit` doesn't reach another organisation, and would hand over every secret.
        names = self._secret_names()
        secrets = {
            name: f"${{{{ secrets.{name} }}}}" for name in names if name in _DECLARED_SECRETS
        }
        if others := [_secret_line(name) for name in names if name not in _DECLARED_SECRETS]:
            secrets["others"] = "".join(others)
        return job | {"secrets": secrets} if secrets else job

    def _release(self) -> Section:
        inputs = {"step": "release", **self._source, "ticket": "${{ needs.build.outputs.ticket }}"}
        return {
            "needs": "build",
            "if": f"${{{{ !cancelled() && {_TRUSTED} && needs.build.outputs.release == 'true' }}}}",
            "runs-on": "ubuntu-latest",
            "environment": "release",
            "permissions": {"contents": "write", "id-token": "write", **self._pages()},
            "steps": self._steps("Publish", inputs, "{}"),
        }

    def _steps(self, name: str, inputs: Section, guard: str) -> list[Section]:
        """Return the steps of a job that publishes. `guard` wraps each password's expression."""
        settings = {"fetch-depth": 0, "submodules": "recursive", "persist-credentials": False}
        passwords = {"TWINE_PASSWORD": "PYPI_TOKEN"}
        for target in _targets(self._config):
            if target.password_env:
                check_variables([target.password_env], f"{TABLE}.publish.targets")
                passwords.setdefault(target.password_env, target.password_env)
        env = {key: f"${{{{ {guard.format(f'secrets.{n}')} }}}}" for key, n in passwords.items()}
        return [
            {"name": "Check out", "uses": _CHECKOUT, "with": settings | self._lfs},
            {"name": name, "uses": self._path(ACTION), "with": inputs, "env": env},
        ]

    def _path(self, path: str) -> str:
        return (
            f"{self._remote.repository}/{path}@{self._remote.ref}" if self._remote else f"./{path}"
        )

    def _guard(self) -> Section:
        repository = self._config.ci.repository
        if repository and not re.fullmatch(r"[\w-]+/[\w.-]+", repository, re.ASCII):
            raise ConfigError(f"{TABLE}.ci.repository must be like 'owner/name'.")
        return {"if": f"github.repository == '{repository}'"} if repository else {}

    def _called_inputs(self) -> Section:
        return {"inputs": "${{ toJSON(inputs) }}"} if self._config.ci.callable else {}

    def _packages(self) -> Section:
        uses_own_token = any(not r.password_env for r in registries_of(self._config).values())
        return {"packages": "write"} if uses_own_token else {}

    def _pages(self) -> Section:
        return {"pages": "write"} if self._config.ci.pages_branch else {}

    def _names_a_registry(self) -> bool:
        return any(image.repository for image in self._config.images.values())

    def _secret_names(self) -> list[str]:
        default = ["REGISTRY_TOKEN"] if self._names_a_registry() else []
        return sorted({*secret_names(self._config), *default})


def _triggers(config: Config) -> Section:
    """Return the workflow's `on`."""
    ci = config.ci
    branches = [config.main_branch, *ci.release_branches, *ci.push_branches]
    events: Section = {"push": {"branches": list(dict.fromkeys(branches))}}
    if ci.release_on == "release":
        events["release"] = {"types": ["published"]}
    else:
        from_tags = config.publish and not config.publish.version_file
        events["push"]["tags"] = ["v*", "[0-9]*.*"] if from_tags else ["v*"]
    events["pull_request"] = {"types": ["opened", "synchronize", "reopened", "ready_for_review"]}
    if ci.pull_request_branches:
        events["pull_request"]["branches"] = ci.pull_request_branches
    if ci.schedules:
        events["schedule"] = [{"cron": cron} for cron in ci.schedules]
    fields = _form_fields(config)
    run = {"description": "What to run", "type": "choice", "options": list(get_args(RunKind))}
    events["workflow_dispatch"] = {"inputs": {"run": run, **fields}}
    if ci.callable:
        events["workflow_call"] = {
            "inputs": {name: {"type": "string"} for name in ["run", *fields]}
        }
    return events


def _form_fields(config: Config) -> dict[str, dict[str, str]]:
    """Return a field for each described input, and `set` unless every input has its own."""
    where, fields = f"{TABLE}.ci.input-descriptions", {}
    for name, text in config.ci.input_descriptions.items():
        if name not in config.inputs:
            fix = suggest(name, config.inputs) if config.inputs else f"Add it to [{TABLE}.inputs]."
            raise ConfigError(f"{where}: there is no input {name!r}. {fix}")
        if name in ("run", "set") or not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
            raise ConfigError(f"{where}: GitHub's form can't have a field {name!r}. Rename it.")
        fields[name] = {"description": " ".join(text.split())}
    if not fields or config.inputs.keys() - fields.keys():
        fields["set"] = {"description": "INPUT=VALUE words"}
    if len(fields) >= _MOST_FIELDS:
        raise ConfigError(f"{where}: GitHub's form has {_MOST_FIELDS} fields. Describe fewer.")
    if "${{" in str(fields):
        raise ConfigError(f"{where}: GitHub would take '${{{{' for an expression. Remove it.")
    return fields


def _targets(config: Config) -> list[Destination]:
    return list(config.publish.targets.values()) if config.publish else []


def _secret_line(name: str, context: str = "secrets") -> str:
    return f"{name}=${{{{ toJSON({context}.{name}) }}}}\n"


class _Dumper(yaml.SafeDumper):
    """Writes YAML as people do: lists of words on one line, other lists indented, no anchors."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)

    def represent_items(self, items: list[object]) -> yaml.Node:
        are_words = all(isinstance(item, str) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, are_words)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def _dump(section: Section) -> str:
    text = yaml.dump(
        section, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_FOLD_AFTER
    )
    # A long repository or URL has no space to fold at, so it gets a line of its own.
    return re.sub(rf"(?m)^(?=.{{{_LONGEST_LINE + 1}}})( +)(uses|source): ", r"\1\2:\n\1  ", text)
