import json
import shutil

from support import CUDA_MATRIX

OTHER = "__global__ void other(float* x) { x[0] = 1; }"


def test_shards_with_caches_of_their_own_give_the_unsharded_wheel(project, cache):
    project.package("cuda").configure(CUDA_MATRIX).write({"csrc/other.cu": OTHER})
    seconds = {"csrc/module.c": 9, "csrc/kernel.cu": 2, "csrc/other.cu": 1}
    project.write({"wheelkiln-times.json": json.dumps({"schema": 1, "wheels": {"tiny": seconds}})})
    project.build()
    whole = project.manifest[0]["sha256"]
    recorded = json.loads((project.root / ".wheelkiln/times.json").read_text())["wheels"]["tiny"]
    assert sorted(recorded) == ["csrc/kernel.cu", "csrc/module.c", "csrc/other.cu"]
    project.forget_wheels()

    for shard, files in (("1/2", ["csrc/module.c"]), ("2/2", ["csrc/kernel.cu", "csrc/other.cu"])):
        shutil.rmtree(cache / "compile")
        project.build("--shard", shard)
        assert project.jobs[0]["shard"]["files"] == files and project.wheels == []
    # The first shard's cache is lost, so its file is compiled now.
    project.build()
    compiles = project.jobs[0]["compiles"]
    assert (compiles["nvcc"], compiles["c++"]) == ({"hit": 2, "miss": 0}, {"hit": 0, "miss": 1})
    assert project.manifest[0]["sha256"] == whole

    project.write({"csrc/other.cu": "no kernel"})
    assert "csrc/other.cu(1): error" in project.fail("--shard", "2/2")
    assert "not a shard" in project.fail("--shard", "3/2")
