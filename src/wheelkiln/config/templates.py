"""Fills in `{fields}` in text. A filled-in value is never scanned for fields again."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from wheelkiln.errors import ConfigError, suggest

from .limits import DEEPEST_NESTING, LONGEST_TEXT, nested_too_deeply

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
VOLATILE = ("commit", "commit7", "branch", "date")
"""The fields that differ between runs of the same content."""


class TemplateFields(NamedTuple):
    """The values that every template can use, besides those of its cell."""

    fields: Mapping[str, Callable[[], str]] = {}
    """Each is called only if a template uses it, since a project may have no version."""
    defaults: Mapping[str, str] = {}
    """The declared inputs. A default is a template itself."""
    chosen: Mapping[str, str] = {}
    """The inputs that `--set`, a manual run or a nightly gave a value."""
    pins: Mapping[str, str] = {}
    """For a nightly: the commit of each `URL@ref`, and on a replay the digest of each image."""
    unresolved: Mapping[str, str] = {}
    """Inputs whose ref could not be pinned, and why."""


class Scope:
    """Renders templates with one cell's values, and records which inputs they used."""

    def __init__(self, run_fields: TemplateFields, values: Mapping[str, str] = {}) -> None:
        self._run_fields = run_fields
        self._values = values
        self._expanding: list[str] = []
        self._rendered_defaults: dict[tuple[str, bool], str] = {}
        self.used: set[str] = set()
        """The inputs that were used so far."""
        self.uses_branch = False

    @property
    def problem(self) -> str:
        """Why what was rendered can't be built: an input that it used could not be pinned."""
        return next(
            (why for name, why in self._run_fields.unresolved.items() if name in self.used), ""
        )

    def render(self, template: str, where: str, *, as_tag: bool = False) -> str:
        """Return the template with its fields filled in.

        With `as_tag`, characters that an image tag can't hold are replaced in the run's fields.
        """

        def replace(token: re.Match[str]) -> str:
            if token[0] in ("{{", "}}"):
                return token[0][0]
            if token[1] is None:
                raise ConfigError(f"{where} has a lone {token[0]}. Write it twice to keep it.")
            return self._field(token[1].strip(), where, as_tag)

        text = _TOKEN.sub(replace, template)
        if len(text) > LONGEST_TEXT:
            raise ConfigError(
                f"{where} expands to over {LONGEST_TEXT:,} characters, which is the limit."
            )
        return text

    def _field(self, field: str, where: str, as_tag: bool) -> str:
        run_fields, name = self._run_fields, field.removeprefix("inputs.")
        if field in self._values:
            return self._values[field]
        if name in run_fields.defaults:
            self.used.add(name)
            return run_fields.chosen.get(name) or self._default(name, where, as_tag)
        if field in run_fields.fields:
            value = run_fields.fields[field]()
            self.uses_branch |= field == "branch"
            # Branches and versions may hold `/` or `+`, which a tag can't.
            return re.sub(r"[^\w.-]", "-", value, flags=re.ASCII) if as_tag else value
        known = [*self._values, *run_fields.defaults, *run_fields.fields]
        raise ConfigError(f"{where}: there is no field {{{field}}}. {suggest(field, known)}")

    def _default(self, name: str, where: str, as_tag: bool) -> str:
        """Return an input's default, which is a template itself."""
        if name in self._expanding:
            raise ConfigError(f"{where}: the default of the input {name} refers to itself.")
        if len(self._expanding) >= DEEPEST_NESTING:
            raise nested_too_deeply(f"{where}: the default of the input {self._expanding[0]}")
        if (name, as_tag) not in self._rendered_defaults:
            self._expanding.append(name)
            try:
                text = self.render(self._run_fields.defaults[name], where, as_tag=as_tag)
            finally:
                self._expanding.pop()
            self._rendered_defaults[name, as_tag] = text
        return self._rendered_defaults[name, as_tag]


def with_markers(run_fields: TemplateFields, marker: str) -> TemplateFields:
    """Replace the volatile fields with markers, so that every run renders the same text."""
    fixed = {name: marker.format(name).__str__ for name in VOLATILE}
    return run_fields._replace(fields={**run_fields.fields, **fixed})
