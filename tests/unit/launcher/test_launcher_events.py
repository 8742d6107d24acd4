from wheelkiln.launcher.events import CompileStats, emit


def test_a_shard_plans_only_its_share(tmp_path):
    emit(str(tmp_path), "planned", build="one", files=40)
    emit(str(tmp_path), "planned", build="one", files=40)
    emit(str(tmp_path), "planned", build="another", files=2)
    stats = CompileStats(str(tmp_path))
    stats.update()
    assert stats.files_planned == 42
    stats.share = []
    assert stats.files_planned == 0
    stats.share = ["a.cu", "b.cu"]
    assert stats.files_planned == 2
