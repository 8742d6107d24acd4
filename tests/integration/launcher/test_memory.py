import os
import random
import signal
import threading
from contextlib import ExitStack

import pytest
from support import wait_until, write_files

from wheelkiln.launcher.leases import Claim, Leases, fits
from wheelkiln.launcher.machine import GIB, Machine, Memory
from wheelkiln.launcher.settings import Settings
from wheelkiln.launcher.steps import StepRunner
from wheelkiln.launcher.store import Store, make_key

MEMINFO = f"MemTotal: {850 << 20} kB\nMemAvailable: {800 << 20} kB\n"
CGROUP_V2 = {
    "proc/self/cgroup": "0::/ci/job\n",
    "sys/fs/cgroup/ci/job/memory.max": "max",
    "sys/fs/cgroup/ci/memory.max": str(16 * GIB),
    "sys/fs/cgroup/ci/memory.current": str(5 * GIB),
    "sys/fs/cgroup/ci/memory.stat": f"anon {GIB}\ninactive_file {4 * GIB}\n",
    "sys/fs/cgroup/ci/cpu.max": "750000 100000",
}
CGROUP_V1 = {
    "proc/self/cgroup": "4:memory:/docker/hidden\n2:cpu,cpuacct:/docker/hidden\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": str(16 * GIB),
    "sys/fs/cgroup/memory/memory.usage_in_bytes": str(5 * GIB),
    "sys/fs/cgroup/memory/memory.stat": f"total_inactive_file {4 * GIB}\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "750000",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
}


def most_at_once(spans):
    middles = [span["started"] + span["seconds"] / 2 for span in spans]
    return max(sum(s["started"] < t < s["started"] + s["seconds"] for s in spans) for t in middles)


@pytest.mark.parametrize("cgroup", [CGROUP_V2, CGROUP_V1])
def test_a_small_cgroup_on_a_large_machine_counts_and_headroom_is_left(
    tmp_path, monkeypatch, cgroup
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96))
    write_files(tmp_path, {"proc/meminfo": MEMINFO, **cgroup})
    machine = Machine(str(tmp_path))
    assert (machine.cores(), machine.memory()) == (8, Memory(16 * GIB, 15 * GIB))
    claim = Claim(5 * GIB)
    assert [fits(claim, [claim] * n, 8, machine.memory()) for n in range(3)] == [True, True, False]


def test_admission_never_exceeds_cores_or_memory_and_never_stalls():
    rng = random.Random(4)
    for _ in range(2000):
        running = [
            Claim(rng.randint(0, 8) * GIB, rng.random() < 0.1) for _ in range(rng.randint(0, 4))
        ]
        claim = Claim(rng.randint(0, 40) * GIB, rng.random() < 0.1)
        cores, memory = rng.randint(1, 4), Memory(32 * GIB, rng.randint(0, 32) * GIB)
        everyone = [*running, claim]
        if not running:
            assert fits(claim, running, cores, memory)
        elif fits(claim, running, cores, memory):
            assert len(everyone) <= cores and not any(c.alone for c in everyone)
            assert sum(c.memory for c in everyone) < memory.available


def test_a_small_step_overtakes_one_that_waits_for_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    write_files(tmp_path, {"proc/meminfo": MEMINFO, **CGROUP_V2})
    leases, order = Leases(str(tmp_path / "leases"), machine=Machine(str(tmp_path))), []

    def large():
        with leases.hold(lambda: Claim(10 * GIB)):
            order.append("large")

    waiting = threading.Thread(target=large)
    with leases.hold(lambda: Claim(10 * GIB)):
        waiting.start()
        waiting.join(0.2)
        with leases.hold(lambda: Claim(GIB)):
            order.append("small")
    waiting.join()
    assert order == ["small", "large"]


def test_a_waiting_step_learns_from_a_sibling_that_was_killed(tmp_path):
    settings = Settings(str(tmp_path / "store"), str(tmp_path), job=str(tmp_path), cores=1)
    store, leases = Store(settings.store), tmp_path / "leases"
    argv = ["sh", "-c", f"cat {leases}/*.lease > {tmp_path}/claimed"]
    waiting = threading.Thread(target=StepRunner(settings, store, "b.cu").run, args=("cicc", argv))
    with Leases(str(leases)).hold(lambda: Claim(0)):
        waiting.start()
        waiting.join(0.2)
        store.put(make_key("peak", "", "cicc", ""), {"bytes": b"%d" % (9 * GIB)})
    waiting.join()
    assert int((tmp_path / "claimed").read_text().split()[0]) > 8 * GIB


@pytest.mark.parametrize("cores", [1, 2])
def test_threads_count_as_cores_and_every_core_is_used(launcher, cores):
    if Machine().cores() < cores:
        pytest.skip("needs two cores")
    launcher.write({"a.cu": "__global__ void k() {}"})
    compiled = launcher.compile("a.cu", "--threads", "4", archs=["8.0", "8.6", "9.0"], cores=cores)
    assert most_at_once(compiled.tally.spans) == cores


def test_a_compiler_check_does_not_wait_behind_compiles(launcher):
    launcher.write({"a.cpp": "int a;", "build/CMakeFiles/CMakeScratch/src.cpp": "int check;"})
    leases = Leases(str(launcher.folder / "machine/leases"))
    with ExitStack() as long_compiles:
        for _ in range(Machine().cores()):
            long_compiles.enter_context(leases.hold(lambda: Claim(0)))
        queued = launcher.start("a.cpp")
        launcher.compile("build/CMakeFiles/CMakeScratch/src.cpp")
        assert queued.process.poll() is None
    queued.wait()


@pytest.mark.parametrize("death", ["kill -9 $$", "exit 137"])
def test_a_killed_compile_is_retried_alone(launcher, death):
    launcher.write({"a.cpp": "int answer() { return 3; }"})
    leases = launcher.folder / "machine/leases"
    script = f"[ -e ../tried ] || {{ touch ../tried; {death}; }}; cat {leases}/*.lease > ../lease"
    compiled = launcher.compile("a.cpp", compilers=launcher.wrapped_gxx(script))
    assert compiled.call() == 3 and "retried alone" in compiled.tally.warnings[0]
    assert (launcher.folder / "lease").read_text().split()[1:] == ["1"]


def test_a_second_kill_says_out_of_memory_with_the_file_and_its_peak(launcher):
    launcher.write({"a.cpp": ""})
    failed = launcher.compile("a.cpp", compilers=launcher.wrapped_gxx("kill -9 $$"), succeeds=False)
    [error] = failed.tally.errors
    assert error.startswith("out of memory") and "a.cpp" in error and "peak of 0." in error


def test_a_file_whose_peak_is_above_the_machines_memory_runs_alone(launcher):
    launcher.write({"a.cpp": "int a;", "b.cpp": "int b;"})
    for file in ("a.cpp", "b.cpp"):
        peak = {"bytes": b"%d" % (Machine().memory().total * 2)}
        Store(launcher.settings.store).put(make_key("peak", "", "c++", file), peak)
    slow = launcher.wrapped_gxx("sleep 0.5")
    started = [launcher.start(file, compilers=slow) for file in ("a.cpp", "b.cpp")]
    spans = [s for compiled in started for s in compiled.wait().tally.spans if s["step"] == "c++"]
    assert len(spans) == 2 and most_at_once(spans) == 1


def test_kill_9_while_a_lease_and_a_key_are_held(launcher):
    launcher.write({"a.cpp": "int answer() { return 3; }"})
    marker = launcher.folder / "compiling"
    launcher.settings.compilers = launcher.wrapped_gxx(
        f"[ -e {marker} ] || {{ touch {marker}; sleep 600; }}"
    )
    launcher.settings.cores = 1
    doomed = launcher.start("a.cpp")
    wait_until(marker.exists)
    os.killpg(doomed.process.pid, signal.SIGKILL)
    doomed.wait(succeeds=False)
    assert list(launcher.folder.glob("machine/leases/*.lease"))
    assert launcher.compile("a.cpp").call() == 3
