"""Text with `{fields}`. What is filled in is never read again, so a value stays text."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from wheelkiln.errors import ConfigError, suggest

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
VOLATILE = ("commit", "commit7", "branch", "date")
"""They differ between runs of the same content."""


class TemplateFields(NamedTuple):
    """What every template knows, besides its cell."""

    fields: Mapping[str, Callable[[], str]] = {}
    """Each is asked for only if it is used: a project may have no version."""
    defaults: Mapping[str, str] = {}
    """The declared inputs. A default is a template itself."""
    chosen: Mapping[str, str] = {}
    pins: Mapping[str, str] = {}
    """For a nightly: the commit of each `URL@ref`, and on a replay the digest of each image."""
    unresolved: Mapping[str, str] = {}
    """Inputs whose ref could not be pinned, and why."""


class Scope:
    def __init__(self, facts: TemplateFields, values: Mapping[str, str] = {}) -> None:
        self._facts = facts
        self._values = values
        self._open: list[str] = []
        self.used: set[str] = set()

    @property
    def problem(self) -> str:
        """Why what was rendered so far can't be built."""
        return next((why for name, why in self._facts.unresolved.items() if name in self.used), "")

    def render(self, template: str, where: str, *, as_tag: bool = False) -> str:
        def replace(token: re.Match[str]) -> str:
            if token[0] in ("{{", "}}"):
                return token[0][0]
            if token[1] is None:
                raise ConfigError(f"{where} has a lone {token[0]}. Write it twice to keep it.")
            return self._field(token[1].strip(), where, as_tag)

        return _TOKEN.sub(replace, template)

    def _field(self, field: str, where: str, as_tag: bool) -> str:
        facts, name = self._facts, field.removeprefix("inputs.")
        if field in self._values:
            return self._values[field]
        if name in facts.defaults:
            self.used.add(name)
            return facts.chosen.get(name) or self._default(name, where, as_tag)
        if field in facts.fields:
            value = facts.fields[field]()
            # Nobody names a branch, or writes a version, with a tag's rules in mind.
            return re.sub(r"[^\w.-]", "-", value, flags=re.ASCII) if as_tag else value
        known = [*self._values, *facts.defaults, *facts.fields]
        raise ConfigError(f"{where}: there is no field {{{field}}}. {suggest(field, known)}")

    def _default(self, name: str, where: str, as_tag: bool) -> str:
        if name in self._open:
            raise ConfigError(f"{where}: the default of the input {name} refers to itself.")
        self._open.append(name)
        try:
            return self.render(self._facts.defaults[name], where, as_tag=as_tag)
        finally:
            self._open.pop()


def with_markers(facts: TemplateFields, marker: str) -> TemplateFields:
    """The volatile fields become markers, so that what is rendered is the same in each run."""
    fixed = {name: marker.format(name).__str__ for name in VOLATILE}
    return facts._replace(fields={**facts.fields, **fixed})
