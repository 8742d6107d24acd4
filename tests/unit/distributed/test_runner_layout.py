"""Which jobs share a runner, and how a cell's files are dealt out."""

import json
import random

import pytest
from support import commit_all, git, github_event

from wheelkiln.config.project import read_project
from wheelkiln.config.ticket import Ticket
from wheelkiln.jobs.wheel.shards import partition
from wheelkiln.model.plan import GpuDemand, Job, Placement, Plan
from wheelkiln.run.distributed.github_matrix import github_outputs
from wheelkiln.run.pipeline import plan_for_github

RUNNERS = '[tool.wheelkiln.ci]\nrunners = { gpu = ["self-hosted", "gpu"] }\n'
GPU = ["self-hosted", "gpu"]


def stages(project):
    outputs = plan_for_github(project.root, None, False)[1]
    return [
        [(entry["runner"], entry["job"].count(",") + 1) for entry in stage["include"]]
        for stage in filter(None, json.loads(outputs["stages"]))
    ]


def test_cells_that_share_kernels_share_a_runner(project):
    axes = 'python = ["3.11", "3.12"], cuda = ["12.8", "13.0"], platform = ["x86_64", "aarch64"]'
    project.configure(f"matrix = {{ {axes} }}\n{RUNNERS}[tool.wheelkiln.tests]")
    pair = [("ubuntu-latest", 2), ("ubuntu-24.04-arm", 4)]
    assert stages(project) == [pair * 2, [(GPU, 1)] * 4]


def test_without_an_arm_runner_the_cpu_runner_builds_for_arm(project):
    project.configure('matrix.platform = ["aarch64"]\n[tool.wheelkiln.ci]\nrunners.arm = ""')
    assert stages(project) == [[("ubuntu-latest", 1)]]


def test_an_image_is_tested_where_it_was_built_unless_it_is_pushed(project, monkeypatch, tmp_path):
    images = """
        [tool.wheelkiln.images]
        a = { repository = "example.com/a" }
        b = { repository = "example.com/b", base = "a", test.command = "true" }
    """
    commit_all(project.configure(f"default = false\n{RUNNERS}{images}").root)
    assert stages(project) == [[(GPU, 3)]]
    github_event(monkeypatch, tmp_path, "push", ref="refs/heads/main")
    assert stages(project) == [[("ubuntu-latest", 2)], [(GPU, 1)]]


def test_a_fork_cannot_let_itself_onto_self_hosted_runners(project, monkeypatch, tmp_path):
    def propose():
        commit_all(project.root)
        git(project.root, "checkout", "-qB", "fork")
        project.configure(f"default = false\n{RUNNERS}self-hosted-forks = true")
        commit_all(project.examples({"a": f"# {random.random()}"}).root)
        return stages(project)

    ends = {"base": {"ref": "main", "repo": {"full_name": "team/a"}}, "head": {"repo": None}}
    github_event(monkeypatch, tmp_path, "pull_request", pull_request=ends)
    project.configure(f"default = false\n{RUNNERS}")
    assert propose() == [[("ubuntu-latest", 1)]]
    git(project.root, "checkout", "-qB", "main")
    assert propose() == [[(GPU, 1)]]


@pytest.mark.parametrize("seed", range(20))
def test_any_graph_fits_the_stages_with_each_need_at_hand(tmp_path, seed):
    generator, plan = random.Random(seed), Plan()
    for index in range(generator.choice([8, 30, 400])):
        count = min(index, generator.choice([0, 0, 1, 2] if index < 30 else [0]))
        needs = [f"j{n}" for n in generator.sample(range(index), count)]
        gpus = GpuDemand(0, generator.randrange(2))
        placement = Placement(gpus, 1, portable=generator.random() < 0.8)
        plan.jobs.append(
            Job(f"j{index}", "example", "a", {}, needs, "", title="a", placement=placement)
        )
    portable = {job.id for job in plan.jobs if job.placement.portable}
    project = read_project(tmp_path, RUNNERS.encode())
    outputs = github_outputs(project, plan, Ticket(None, "", {}, {}, {}))
    places = {}
    for turn, stage in enumerate(json.loads(outputs["stages"])):
        assert stage is None or 0 < len(stage["include"]) <= 256
        for entry in stage["include"] if stage else []:
            for id in entry["job"].split(","):
                assert places.setdefault(id, (turn, entry)) == (turn, entry)
    for job in plan.jobs:
        turn, entry = places[job.id]
        assert entry["runner"] == GPU or not job.placement.gpus.most
        for need in job.needs:
            earlier, maker = places[need]
            travels = need in portable and earlier < turn and maker["id"] in entry["takes"]
            assert maker is entry or travels


def test_any_partition_is_disjoint_complete_and_balanced():
    generator = random.Random(7)
    for _ in range(300):
        files = [f"{n}.cu" for n in range(generator.randrange(40))]
        seconds = {file: generator.uniform(1, 400) for file in files}
        count = generator.randint(1, 12)
        shares = partition(files, seconds, count)
        assert sorted(file for share in shares for file in share) == sorted(files)
        assert shares == partition(generator.sample(files, len(files)), seconds, count)
        loads = [sum(map(seconds.get, share)) for share in shares]
        assert max(loads) - min(loads) <= max(seconds.values(), default=0)
    assert [len(share) for share in partition("abcdef", {}, 3)] == [2, 2, 2]
