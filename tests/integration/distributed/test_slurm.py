"""A real Slurm with one node, on loopback. Its two GPUs are stand-ins."""

import getpass
import os
import shutil
import signal
import socket
import subprocess

import pytest
from support import (
    OTHER_PYTHON,
    PYTHON,
    free_port,
    listening,
    processes_with,
    wait_until,
    write_files,
)

pytestmark = pytest.mark.second_tier

CONFIG = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/node.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=10
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=all Nodes={host} Default=YES MaxTime=600
"""
TABLE = '[tool.wheelkiln.slurm]\ncores = 1\nmemory = "1GiB"\n'


def slurm(*argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout.split()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    search = f"{os.environ['PATH']}:/usr/sbin"
    if not all(shutil.which(name, path=search) for name in ("slurmctld", "slurmd", "sbatch")):
        pytest.skip("needs Slurm; .ci/run installs it")
    folder, controller, node = tmp_path_factory.mktemp("slurm"), free_port(), free_port()
    host = socket.gethostname().partition(".")[0]
    config = CONFIG.format(
        host=host, controller=controller, node=node, user=getpass.getuser(), folder=folder
    )
    gres = "".join(f"Name=gpu File=/dev/{name}\n" for name in ("zero", "full"))
    write_files(folder, {"slurm.conf": config, "gres.conf": gres, "spool/a": ""})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        with (
            listening([shutil.which("slurmctld", path=search), "-D"], controller),
            listening([shutil.which("slurmd", path=search), "-D"], node),
        ):
            wait_until(lambda: slurm("sinfo", "-h", "-o", "%t") == ["idle"], 30)
            yield
            slurm("scontrol", "shutdown")


def test_a_wheel_matrix_and_the_examples(project, cluster, gpus):
    gpus(2)
    tables = f"""
        matrix.python = ["{PYTHON}", "{OTHER_PYTHON}"]
        [tool.wheelkiln.tests]
        command = "python -c 'from tiny import _C'"
        gpus = 0
        [tool.wheelkiln.examples]
        timeout = "1m"
        overrides = {{ two.gpus = 2, many.gpus = 3 }}
    """
    show = 'echo "has $CUDA_VISIBLE_DEVICES"; scontrol show job $SLURM_JOB_ID'
    project.package("c").configure(tables + TABLE)
    project.examples({"two": show, "many": show, "broken": "echo because; exit 3"})
    project.nox("ci", "--all", "--executor", "slurm", succeeds=False)
    assert [job["status"] for job in project.jobs] == ["passed"] * 4 + [
        "failed",
        "skipped",
        "passed",
    ]
    assert len(project.wheels) == 2 and all(entry["tested"] for entry in project.manifest)
    assert "because" in project.log("broken")
    for fact in ("has 0,1", "TimeLimit=00:33:00", "MinMemoryNode=1G", "gpu:2"):
        assert fact in project.log("two")


def test_ctrl_c_cancels_and_a_lost_job_fails(project, cluster):
    project.configure(TABLE).examples({"a": "touch started; sleep 300"})
    started = project.root / "examples/a/started"
    for ending, detail in (("Ctrl-C", "interrupted"), ("lost", "was lost")):
        process = project.start("--all", "--executor", "slurm", session="examples")
        wait_until(started.exists)
        started.unlink()
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            for order in project.root.glob(".wheelkiln/logs/*/order-*"):
                for worker in processes_with(str(order)):
                    worker.kill()
        process.communicate()
        assert process.returncode and detail in project.jobs[0]["detail"]
        wait_until(lambda: not slurm("squeue", "-h"), 30)


def test_a_job_that_can_never_start_fails_and_blocks_what_needs_it(project, cluster):
    project.package("pure").configure(f'{TABLE}time = "99h"\n[tool.wheelkiln.tests]')
    project.nox("tests", "--executor", "slurm", succeeds=False)
    assert [job["status"] for job in project.jobs] == ["failed", "blocked"]
    assert "could never start (Partition" in project.jobs[0]["detail"]
    output = project.configure(f'{TABLE}partition = "none"').fail("--executor", "slurm")
    assert "no partition none" in output
