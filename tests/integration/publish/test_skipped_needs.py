"""A due release fails if a job that it needs was skipped."""

from support import write_files

BOTH_PLATFORMS = 'matrix.platform = ["x86_64", "aarch64"]\ncompiler = "installed"'


def test_a_cell_for_another_platform(pure, index):
    pure.set_tables(wheel=BOTH_PLATFORMS).commit("1.1")
    assert "a runner for each platform" in pure.push(succeeds=False)
    assert pure.jobs[-1]["status"] == "failed" and index.uploads == []

    write_files(index.folder, {"tiny-1.1-py3-none-any.whl": "", "tiny-1.1.tar.gz": ""})
    assert "1.1 is on the index already" in pure.push("--all")


def test_tests_that_lack_a_gpu(pure, index):
    pure.set_tables('[tool.wheelkiln.tests]\ncommand = "true"\ngpus = 1').commit("1.1")
    assert "the committed tests have not passed for tiny" in pure.push(
        "--no-require-gpus", succeeds=False
    )
    assert index.uploads == []
