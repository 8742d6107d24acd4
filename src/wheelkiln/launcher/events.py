"""The events that launchers report to their job, as lines of JSON appended to one file."""

from __future__ import annotations

import json
import os
import threading
import time
from contextlib import suppress
from typing import Any

_FILE_NAME = "events.jsonl"


def linked_folder(job: str) -> str:
    """Return the folder that holds a copy of every binary that the job linked."""
    return os.path.join(job, "linked")


def emit(job: str, kind: str, **fields: object) -> None:
    """Append one event to the job's events file, ignoring I/O errors."""
    with suppress(OSError), open(os.path.join(job, _FILE_NAME), "ab", buffering=0) as file:
        file.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")


class CompileStats:
    """Totals of the events that a job's launchers have reported, as of the last `update`."""

    def __init__(self, job: str) -> None:
        self._path = os.path.join(job, _FILE_NAME)
        self._offset = 0
        self._update_lock = threading.Lock()
        self._planned: dict[str, int] = {}
        self.compiles = {step: {"hit": 0, "miss": 0} for step in ("nvcc", "cicc", "ptxas", "c++")}
        self.fingerprinted_files = 0
        self.host_code_reused = 0
        """How many CUDA files missed, but took their compiled host code from the cache."""
        self.last_file_at = 0.0
        self.files_read: set[str] = set()
        self.files_compiled: set[str] = set()
        self.not_cached: dict[str, str] = {}
        """Why each of the project's files that ran as given did so."""
        self.light_header_files: set[str] = set()
        self.real_headers: dict[str, str] = {}
        """Why each file for which light headers were tried got the real ones."""
        self.files_left_out: set[str] = set()
        """The files that became empty objects because another shard compiles them."""
        self.share: list[str] | None = None
        """In a shard, the files that the current run of the build compiles."""
        self.spans: list[dict[str, Any]] = []
        """For each process that ran: its step, file, start time, duration and peak memory."""
        self.warnings: list[str] = []
        self.errors: list[str] = []
        self.failed_commands: list[tuple[str, str]] = []
        """Each compiler command that failed, with its output. Most are harmless probes."""

    @property
    def files_done(self) -> int:
        """The number of source files finished, whether compiled or taken from the cache."""
        return sum(self.compiles["nvcc"].values()) + sum(self.compiles["c++"].values())

    @property
    def files_hit(self) -> int:
        """The number of source files whose object came from the cache."""
        return self.compiles["nvcc"]["hit"] + self.compiles["c++"]["hit"]

    @property
    def files_planned(self) -> int:
        """The size of a shard's share, or else the compiles in the ninja files seen so far."""
        return sum(self._planned.values()) if self.share is None else len(self.share)

    def update(self) -> None:
        """Add the events written since the last call. An unfinished last line is read later."""
        with self._update_lock, suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                # A full disk can cut a line short.
                with suppress(ValueError):
                    self._add_event(json.loads(line))

    def _add_event(self, event: dict[str, Any]) -> None:
        kind = event.pop("kind")
        if kind == "result" and event["step"] == "host code":
            self.host_code_reused += event["hit"]
        elif kind == "result":
            self.compiles[event["step"]]["hit" if event["hit"] else "miss"] += 1
            if event["fingerprinted"]:
                self.fingerprinted_files += 1
            if "reason" in event:
                self.not_cached[event["file"]] = event["reason"]
            if event["step"] in ("nvcc", "c++"):
                self.last_file_at = time.time()
                self.files_compiled.add(event["file"])
        elif kind == "headers" and event["reason"]:
            self.real_headers[event["file"]] = event["reason"]
        elif kind == "headers":
            self.light_header_files.add(event["file"])
        elif kind == "left out":
            self.files_left_out.add(event["file"])
        elif kind == "planned":
            self._planned[event["build"]] = event["files"]
        elif kind == "read":
            self.files_read.update(event["files"])
        elif kind == "span":
            self.spans.append(event)
        elif kind == "failed":
            self.failed_commands.append((event["command"], event["output"]))
        elif kind == "error":
            self.errors.append(event["message"])
        else:
            self.warnings.append(event["message"])
