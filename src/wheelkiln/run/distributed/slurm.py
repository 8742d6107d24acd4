"""Submits a plan's jobs to Slurm through submitit, and waits until all have left the queue."""

import copy
import math
import re
import shutil
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelkiln.accelerators.cuda.devices import VISIBLE_DEVICES
from wheelkiln.commands.secret_variables import without_upload_variables
from wheelkiln.config.project import TABLE, parse_size
from wheelkiln.config.request import Request
from wheelkiln.config.scripts import parse_duration
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.model.plan import Job, Plan
from wheelkiln.system import process
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.files import write_bytes
from wheelkiln.system.log import redact

from .groups import Groups, cache_fillers, distributed_jobs, shards_of

_WHERE = f"{TABLE}.slurm"
_SET_UP_SECONDS = 30 * 60
_CLEAN_UP_SECONDS = 120
_SILENT_SECONDS = 300
_LONGEST_PAUSE = 10
# https://slurm.schedmd.com/job_reason_codes.html
_NEVER_STARTS = re.compile(
    r"Partition(?:Time|Node)Limit|PartitionConfig|BadConstraints|Invalid\w+|NeverSatisfied"
    r"|PerJob|requeued.held"
)


class WorkerTask(msgspec.Struct):
    """What one Slurm job runs, through `wheelkiln.cli.slurm_worker`."""

    session: str
    root: str
    request: Request


class _Node(NamedTuple):
    """A node's resources, in the order in which they make it the largest."""

    gpus: int
    cores: int
    mebibytes: int


class Slurm:
    """The Slurm jobs of one run."""

    def __init__(self, run_context: RunContext, plan: Plan, task: WorkerTask, folder: Path) -> None:
        if not shutil.which("sbatch"):
            raise ConfigError("--executor slurm needs sbatch. Run it on the cluster's login node.")
        self._config = run_context.project.config
        self._terminal = run_context.terminal
        self._plan = plan
        self._task = task
        self._folder = folder
        self._largest_node = cache(_largest_node)
        self._submitted: dict[str, tuple[str, list[Job]]] = {}
        """Each Slurm job's title, and the planned jobs whose results it is to leave."""
        self.why_missing = {job.id: "interrupted, and cancelled" for job in plan.jobs}
        """For each job, what to say if it turns out to have no result."""

    def run(self) -> None:
        """Submit every job and wait. On an error or Ctrl-C, cancel what was submitted."""
        try:
            self._submit_all(distributed_jobs(self._plan))
            self._wait()
        except BaseException:
            # A second Ctrl-C must not leave jobs behind.
            with process.uninterrupted():
                if self._submitted:
                    process.query(["scancel", *self._submitted], timeout=60)
            raise

    def _submit_all(self, jobs: list[Job]) -> None:
        """Submit each group of jobs, with a dependency on the groups that it needs."""
        groups, fillers = Groups(jobs), cache_fillers(jobs)
        # Nodes share the checkout and the cache, but not their engines' images.
        groups.join_needs(
            unless=lambda _, need: need.placement.on_shared_disk or need.placement.portable
        )
        ids: dict[str, str] = {}
        waiting = groups.listed()
        while waiting:
            ready = (g for g in waiting if _prerequisites(g, fillers).issubset(ids))
            if (group := next(ready, None)) is None:
                # A wheel between two images of one group has to join them.
                group = [job for job in jobs if job.id not in ids]
            waiting = [other for other in waiting if other[0] not in group]
            after = [ids[id] for id in _prerequisites(group, fillers)]
            for job in group:
                for shard in shards_of(job, fillers):
                    after.append(self._submit(self._plan.only([job.id]).jobs, [], shard))
            ids |= dict.fromkeys((job.id for job in group), self._submit(group, after))

    def _submit(
        self, jobs: list[Job], after: list[str], shard: tuple[int, int] | None = None
    ) -> str:
        """Submit one Slurm job that starts after the Slurm jobs `after`. Return its id."""
        try:
            import submitit
        except ImportError:
            raise ConfigError(
                "--executor slurm needs submitit: install wheelkiln[slurm]."
            ) from None

        seconds, parameters = self._resources(jobs)
        task = copy.deepcopy(self._task)
        task.request.distribution.job = [job.id for job in jobs]
        task.request.distribution.shard = shard
        task.request.run.deadline = min(seconds, task.request.run.deadline or seconds)
        file = self._folder / f"order-{len(self._submitted)}.json"
        write_bytes(file, msgspec.json.encode(task))

        executor = submitit.SlurmExecutor(self._folder / "slurm", max_num_timeout=0)
        executor.update_parameters(
            job_name=f"wheelkiln-{jobs[-1].id}",
            time=math.ceil((seconds + _CLEAN_UP_SECONDS) / 60),
            signal_delay_s=30,
            stderr_to_stdout=True,
            # It runs after a failure too, and then reports its jobs as blocked.
            dependency=f"afterany:{':'.join(sorted(set(after)))}" if after else None,
            **parameters,
        )
        argv = [sys.executable, "-P", "-m", "wheelkiln.cli.slurm_worker", str(file)]
        try:
            # sbatch passes this process's variables on, and only this machine uploads.
            with without_upload_variables(self._config):
                id = str(executor.submit(submitit.helpers.CommandFunction(argv)).job_id)
        except submitit.core.utils.FailedJobError as error:
            raise WheelkilnError(f"sbatch refused a job; see {_WHERE}.\n{error}") from None

        title = jobs[-1].title
        self._submitted[id] = (f"{title}, shard {shard[0]}", []) if shard else (title, jobs)
        return id

    def _resources(self, jobs: list[Job]) -> tuple[float, dict[str, object]]:
        """Return the jobs' time limit and submitit's parameters.

        No job asks for more than the largest node has, since Slurm would refuse it.
        """
        table = self._config.slurm
        wanted = max((job.placement.gpus.most for job in jobs if job.placement.gpus), default=0)
        partition = (table.gpu_partition if wanted else "") or table.partition
        node = self._largest_node(partition)
        memory = parse_size(table.memory, f"{_WHERE}.memory") >> 20
        building = parse_duration(table.time, f"{_WHERE}.time")
        limits = (job.placement.time_limit for job in jobs)
        seconds = sum(limit + _SET_UP_SECONDS if limit else building for limit in limits)
        count = min(wanted, node.gpus)
        # Since Slurm 22.05, srun doesn't inherit the job's cores.
        setup = ["export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK"]
        if not count:
            # Slurm hides no GPU from a job that was allotted none.
            setup.append(f"export {VISIBLE_DEVICES}=")
        return seconds, {
            "partition": partition or None,
            "cpus_per_task": max(1, min(table.cores, node.cores)),
            "mem": f"{min(memory, node.mebibytes)}M",
            "gres": f"gpu:{count}" if count else None,
            "setup": setup,
            "additional_parameters": {"no-requeue": True, **table.options},
        }

    def _wait(self) -> None:
        """Poll squeue until it lists none of our jobs. sacct would need accounting enabled."""
        states = dict.fromkeys(self._submitted, "")
        last_answer, pause = time.monotonic(), 0.25
        while states:
            time.sleep(pause := min(pause * 1.2, _LONGEST_PAUSE))
            answer = process.query(
                ["squeue", "--noheader", "--me", "--all", "--format=%i %T %r"], timeout=60
            )
            if answer.status:
                if time.monotonic() - last_answer > _SILENT_SECONDS:
                    raise WheelkilnError(f"Slurm has stopped answering: {answer.errors}")
                continue
            last_answer = time.monotonic()
            queue = {id: rest for id, *rest in re.findall(r"(\S+) (\S+) (.*)", answer.output)}
            for id in list(states):
                state, reason = queue.get(id, ("ENDED", ""))
                if state == "PENDING" and _NEVER_STARTS.search(reason):
                    process.query(["scancel", id], timeout=60)
                    state = "ENDED"
                if state != states[id]:
                    self._terminal.say(f"{self._submitted[id][0]}: Slurm job {id}, {state.lower()}")
                    states[id], pause = state, 0.25
                if state == "ENDED":
                    self._note_end(id, reason)
                    del states[id]

    def _note_end(self, id: str, reason: str) -> None:
        """Record what to report for a Slurm job's planned jobs if they left no result."""
        logs = self._folder.glob(f"slurm/{id}_*.out")
        output = excerpt(redact("".join(log.read_text("utf-8", "replace") for log in logs)))
        why = f"could never start ({reason})" if reason else "was lost: it ended with no result"
        _, jobs = self._submitted[id]
        for job in jobs:
            self.why_missing[job.id] = f"Slurm job {id} {why}\n{output}".strip()


def _prerequisites(group: list[Job], fillers: dict[str, Job]) -> set[str]:
    """Return the ids that a group waits for: its needs, and the jobs that fill its cache."""
    ids = {need for job in group for need in job.needs}
    ids |= {fillers[job.id].id for job in group if job.id in fillers}
    return ids - {job.id for job in group}


def _largest_node(partition: str) -> _Node:
    """Return the largest node of a partition, or of the default one, which sinfo marks with `*`."""
    answer = process.query(["sinfo", "--noheader", "--exact", "--format=%P %c %m %G"], timeout=60)
    nodes = []
    for name, cores, memory, gres in re.findall(r"(\S+) (\d+) (\d+) (\S+)", answer.output):
        is_in_it = name.rstrip("*") in partition.split(",") if partition else name.endswith("*")
        if is_in_it:
            gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)", gres)))
            nodes.append(_Node(gpus, int(cores), int(memory)))
    if not nodes:
        why = answer.errors or f"it has no partition {partition or 'marked as the default'}"
        raise WheelkilnError(f"Slurm shows no node: {why}. Check {_WHERE}.partition.")
    return max(nodes)
