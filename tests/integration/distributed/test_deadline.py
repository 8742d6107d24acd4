def test_a_deadline_stops_what_runs_and_blocks_the_rest(project):
    project.package("pure").configure('before-build = "sleep 300"\n[tool.wheelkiln.tests]')
    project.nox("tests", "--deadline", "2s", succeeds=False)
    assert [job["status"] for job in project.jobs] == ["timeout", "blocked"]
    assert "running it again resumes" in project.jobs[0]["detail"]
    assert "not a duration" in project.fail("--deadline", "soon")
