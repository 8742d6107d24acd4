"""The plan: plain data that says what to run, and why."""

from typing import Any

import msgspec


class Job(msgspec.Struct, frozen=True):
    id: str
    kind: str
    name: str
    cell: dict[str, str]
    needs: list[str]
    reason: str


class Skipped(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    name: str
    reason: str
    cell: dict[str, str] | None = None


class Plan(msgspec.Struct):
    base: str | None = None
    head: str | None = None
    jobs: list[Job] = []
    skipped: list[Skipped] = []
    warnings: list[str] = []

    def to_json(self) -> dict[str, Any]:
        fields = msgspec.to_builtins(self)
        return {"schema": 1, **{key: fields[key] for key in ("base", "head", "jobs", "skipped")}}
