"""How launchers tell the job what they did: lines of JSON, appended to one file."""

from __future__ import annotations

import json
import os
import threading
import time
from contextlib import suppress
from typing import Any

STEPS = ("nvcc", "cicc", "ptxas", "c++")


def events_path(job: str) -> str:
    return os.path.join(job, "events.jsonl")


def linked_folder(job: str) -> str:
    return os.path.join(job, "linked")


def emit(job: str, kind: str, **fields: object) -> None:
    with suppress(OSError), open(events_path(job), "ab", buffering=0) as file:
        file.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")


class CompileStats:
    """What a job's launchers have reported so far."""

    def __init__(self, job: str) -> None:
        self._path = events_path(job)
        self._offset = 0
        self._reading = threading.Lock()
        self._planned: dict[str, int] = {}
        self.compiles = {step: {"hit": 0, "miss": 0} for step in STEPS}
        self.fingerprinted_files = 0
        self.last_file_at = 0.0
        self.files_read: set[str] = set()
        self.files_compiled: set[str] = set()
        self.files_left_out: set[str] = set()
        self.spans: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self.errors: list[str] = []

    @property
    def files_done(self) -> int:
        return sum(self.compiles["nvcc"].values()) + sum(self.compiles["c++"].values())

    @property
    def files_hit(self) -> int:
        return self.compiles["nvcc"]["hit"] + self.compiles["c++"]["hit"]

    @property
    def files_planned(self) -> int:
        return sum(self._planned.values())

    def update(self) -> None:
        with self._reading, suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                # A full disk can cut a line short.
                with suppress(ValueError):
                    self._add(json.loads(line))

    def _add(self, event: dict[str, Any]) -> None:
        kind = event.pop("kind")
        if kind == "result":
            self.compiles[event["step"]]["hit" if event["hit"] else "miss"] += 1
            self.fingerprinted_files += event["fingerprinted"]
            if event["step"] in ("nvcc", "c++"):
                self.last_file_at = time.time()
                self.files_compiled.add(event["file"])
        elif kind == "left out":
            self.files_left_out.add(event["file"])
        elif kind == "planned":
            self._planned[event["build"]] = event["files"]
        elif kind == "read":
            self.files_read.update(event["files"])
        elif kind == "span":
            self.spans.append(event)
        else:
            (self.errors if kind == "error" else self.warnings).append(event["message"])
