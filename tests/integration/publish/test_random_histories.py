"""Plays random histories of a project against a real index, and checks each upload and run."""

import io
import random
import shutil
import tarfile
import zipfile

import pytest
from indexes import FAULTS, SIGN_IN_PAGE
from packaging.version import Version
from pure_release import BACKEND
from support import git

from wheelkiln.wheels.contents import member_names

CODE = "tiny/__init__.py"
# It fails while the file `broken` exists, and records its verdict with the code that it tested.
CHECK = """
import importlib.metadata, os, sys, tiny
passes = not os.path.exists({folder!r} + "/broken")
with open({folder!r} + "/verdicts", "a") as file:
    print(importlib.metadata.version("tiny"), getattr(tiny, "MARK", 0), passes, file=file)
sys.exit(not passes)
"""
# The backend ships this file if it can read it, as one does that follows links.
LINK, PRIVATE = "key.txt", b"a private key"
EDITS = [
    "bump",
    "bump",
    "bump",
    "lower",
    "code",
    "amend",
    "revert",
    "link",
    "new_runner",
    "nothing",
]
MISHAPS = [None, None, "failing_tests", "dirty_tree", "hidden_edit", "sparse"]
MISHAPS += ["kill", "fault", "refused", "refused", "sign_in"]
BY_HAND = ["force", "retry", "resume", "narrowed_tests", "index"]


class History:
    """A project, its CI and its index, with a record of what may be released."""

    def __init__(self, project, index, folder, seed):
        self.project, self.index, self.folder = project, index, folder
        self.random = random.Random(seed)
        self.catches_up = seed % 2 == 1
        self.marks = 0
        self.committed = set()
        self.run = None
        project.write({"check.py": CHECK.format(folder=str(folder)), CODE: "MARK = 0"})
        ship_link = f'read("tiny/__init__.py", *filter(os.path.exists, [{LINK!r}])'
        backend = "import os\n" + BACKEND.replace('read("tiny/__init__.py"', ship_link)
        project.write({"backend.py": backend.encode()})
        (folder / "private").write_bytes(PRIVATE)
        keys = f'catch-up = {str(self.catches_up).lower()}\nretries = 0\nwait = "2s"\n'
        tests = '[tool.wheelkiln.tests]\ncommand = "python check.py"\ngpus = 0'
        project.pushed = project.set_tables(keys + tests).commit()
        (folder / "verdicts").touch()

    def committed_state(self, commit="HEAD"):
        """Return the version and the code of a commit. Together they decide the wheel's bytes."""
        return tuple(git(self.project.root, "show", f"{commit}:{f}") for f in ("VERSION", CODE))

    def released(self):
        return [Version(name.split("-")[1].removesuffix(".tar.gz")) for name in self.index.files()]

    def edit(self, kind):
        project, minor = self.project, Version(self.committed_state()[0]).minor
        if kind == "bump":
            project.commit(f"1.{minor + self.random.choice([1, 1, 3])}")
        elif kind == "lower":
            project.commit(f"1.{max(minor - 4, 0)}")
        elif kind == "code":
            self.marks += 1
            project.write({CODE: f"MARK = {self.marks}"}).commit()
        elif kind == "amend":
            # The build's inputs change, so the wheel is built again, with the same bytes.
            project.write({"notes.txt": str(self.random.random())})
            git(project.root, "add", "notes.txt")
            git(project.root, "commit", "-q", "--amend", "--allow-empty", "--no-edit")
        elif kind == "revert":
            git(project.root, "checkout", "HEAD^", "--", "VERSION", "tiny")
            project.write({CODE: self.committed_state("HEAD^")[1] or "MARK = 0"}).commit()
        elif kind == "link":
            (project.root / LINK).unlink(missing_ok=True)
            (project.root / LINK).symlink_to(self.folder / "private")
            project.commit()
        elif kind == "new_runner":
            for name in ("wheelhouse", ".wheelkiln"):
                shutil.rmtree(project.root / name, ignore_errors=True)
            (self.folder / "verdicts").write_text("")
        self.committed.add(self.committed_state())

    def arrange(self, mishap):
        """Set up what goes wrong in the next run, and undo what did in the last."""
        root = self.project.root
        git(root, "sparse-checkout", "disable")
        git(root, "update-index", "--no-skip-worktree", CODE)
        git(root, "checkout", "-q", "--", ".")
        (self.folder / "broken").unlink(missing_ok=True)
        if mishap == "failing_tests":
            (self.folder / "broken").touch()
        if mishap == "hidden_edit":
            git(root, "update-index", "--skip-worktree", CODE)
        if mishap in ("dirty_tree", "hidden_edit"):
            self.project.write({CODE: "MARK = -1"})
        if mishap == "sparse":
            git(root, "sparse-checkout", "set", "elsewhere")
        number = len(self.index.requests) + self.random.randint(1, 5)
        fault = self.random.choice(sorted(FAULTS.keys() - {"hang"}))
        arrives = self.random.random() < 0.5

        def intercept(handler, body):
            if mishap == "sign_in" and handler.path == "/simple/tiny/":
                return handler.reply(200, SIGN_IN_PAGE) or True
            if mishap == "refused" and handler.command == "POST":
                return "403"
            if mishap not in ("kill", "fault") or len(self.index.requests) != number:
                return None
            if mishap == "fault":
                return fault
            if arrives:
                self.index.forward(handler, body)
            self.run.kill()
            return "reset"

        self.index.intercept = intercept

    def push(self, mishap):
        """Run CI, and check that a green run has left no release unsent."""
        self.arrange(mishap)
        version, _ = self.committed_state()
        before, released = self.index.files(), self.released()
        self.run = self.project.start_ci()
        output = self.run.wait().output
        print(output)
        assert "a bug in" not in output
        assert self.run.returncode or self.released().count(Version(version)) == 2
        if Version(version) in self.released() and Version(version) not in released:
            assert Version(version) == max(self.released())
        if mishap == "sign_in":
            assert self.index.files() == before
        self.check_arrivals(before)
        self.arrange(None)

    def by_hand(self, how):
        """Try to send from a laptop, after tests that may have passed, failed or not run."""
        project, before = self.project, self.index.files()
        is_broken = how == "narrowed_tests" or self.random.random() < 0.5
        self.arrange("failing_tests" if is_broken else None)
        if is_broken or self.random.random() < 0.7:
            project.nox("tests", succeeds=not is_broken)
        if how == "narrowed_tests":
            project.write({"check.py": ""}).nox("tests")
        self.arrange(None)
        project.build()

        bundles = sorted(project.root.glob(".wheelkiln/releases/[0-9]*"))
        site = self.folder / "site"
        arguments = {"retry": ["publish"], "index": ["index", "--output", site]}
        if bundles:
            arguments["resume"] = ["publish", "--resume", self.random.choice(bundles)]
        done = project.invoke(*arguments.get(how, ["publish", "--force"]))
        print(done.stdout, done.stderr)
        self.check_arrivals(before)
        for wheel in site.glob("files/*.whl"):
            self.check_file(wheel)
        shutil.rmtree(site, ignore_errors=True)

    def begun_files(self):
        """Return the content of the files that were checked, and whose upload has begun."""
        markers = self.project.root.glob(".wheelkiln/releases/*/begun")
        return {file.read_bytes() for marker in markers for file in marker.parent.glob("tiny-*")}

    def check_file(self, file):
        """Check that a file is from a commit, whose own tests passed when they last ran."""
        lines = map(str.split, (self.folder / "verdicts").read_text().splitlines())
        verdicts = {(version, f"MARK = {mark}"): passes for version, mark, passes in lines}
        content = file.read_bytes()
        state = state_in(file.name, content)
        assert state in self.committed and verdicts.get(state) == "True"
        assert not any(name.endswith(LINK) for name in member_names(file))

    def check_arrivals(self, before):
        now = self.index.files()
        assert before.items() <= now.items()
        for file in (self.index.folder / name for name in now.keys() - before.keys()):
            assert file.read_bytes() in self.begun_files()
            self.check_file(file)
        states = {state_in(name, (self.index.folder / name).read_bytes()) for name in now}
        assert len(states) == len(dict(states)), "one version has files of different code"

    def play(self, steps):
        for _ in range(steps):
            edits = self.random.choices(EDITS, k=self.random.randint(1, 2))
            mishap = self.random.choice([*MISHAPS, *BY_HAND])
            print(f"=== {edits}, then {mishap}")
            for kind in edits:
                self.edit(kind)
            if mishap in BY_HAND:
                self.by_hand(mishap)
            else:
                self.push(mishap)


def state_in(name, content):
    """Return the version and the code of a wheel or an sdist."""
    version = name.split("-")[1].removesuffix(".tar.gz")
    if name.endswith(".whl"):
        return version, zipfile.ZipFile(io.BytesIO(content)).read(CODE).decode()
    with tarfile.open(fileobj=io.BytesIO(content)) as sdist:
        return version, sdist.extractfile(f"tiny-{version}/{CODE}").read().decode()


@pytest.mark.parametrize(
    ("seed", "steps"),
    [(0, 3), *(pytest.param(seed, 10, marks=pytest.mark.exhaustive) for seed in range(1, 13))],
)
def test_a_random_history(pure, index, tmp_path, seed, steps):
    history = History(pure, index, tmp_path, seed)
    history.play(steps)
    # Refusing everything would satisfy every check so far.
    pure.commit("2.0")
    history.edit("link")
    history.push("sparse")
    assert history.released().count(Version("2.0")) == 2


@pytest.mark.exhaustive
def test_failed_bytes_stay_failed_after_an_amend(pure, index, tmp_path):
    history = History(pure, index, tmp_path, 0)
    history.edit("bump")
    history.push("failing_tests")
    history.edit("amend")
    pure.build()
    assert pure.invoke("publish", "--force").returncode == 1
    assert index.uploads == []
