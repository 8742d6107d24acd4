import os
import signal
import subprocess

import pytest
from support import containers, processes_with, wait_until

# The second sleeper leaves its session and its parent, as a daemon would.
HANG = """
    subprocess.run("g++ -c done.cpp", shell=True, check=True)
    if os.path.exists("hang"):
        subprocess.run("(setsid sleep {0} &); sleep {0}", shell=True)
"""


@pytest.mark.parametrize(
    "runtime", ["host", pytest.param("container", marks=pytest.mark.second_tier)]
)
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_behind_and_finished_files_are_kept(project, cache, request, runtime, how):
    image = f'image = "{request.getfixturevalue("builder_image")}"' if runtime != "host" else ""
    others = containers() if image else []
    marker = f"600.{os.getpid()}"
    project.package("pure", HANG.format(marker)).write({"done.cpp": "int a;", "hang": ""})
    run = project.configure(image, runtime=runtime).start()
    wait_until(lambda: len(processes_with(marker)) == 2)

    os.killpg(run.pid, how)
    output = run.communicate()[0]

    assert run.returncode != 0 and "Traceback" not in output
    grace = 20 if how == signal.SIGKILL else 0
    wait_until(lambda: not processes_with(marker) and (not image or containers() == others), grace)
    if how != signal.SIGKILL:
        assert "interrupted" in project.jobs[0]["detail"] and not any(cache.glob("work/*"))
    (project.root / "hang").unlink()
    project.build()
    assert project.jobs[0]["compiles"]["c++"]["miss"] == 0 and not any(cache.glob("work/*"))


def test_a_full_disk_gives_a_clear_error_and_the_next_run_works(project, cache):
    project.package("c").configure()
    work = cache / "work"
    work.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", work]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        output = project.fail()
    finally:
        subprocess.run(["umount", work], check=True)
    assert "the disk is full" in output and "WHEELKILN_CACHE" in output
    project.build()
