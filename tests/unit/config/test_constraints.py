"""`build-constraints` and `exclude-newer` are checked before anything is built."""

import pytest

from wheelkiln.config.constraints import read_constraints, upload_limit
from wheelkiln.config.project import read_wheel
from wheelkiln.config.schema import Wheel
from wheelkiln.errors import ConfigError

WHEEL = Wheel(build_constraints="pins.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "pins.txt").write_bytes("a==1 \\\r\n  --hash=sha256:00\r\nb<2".encode(encoding))
    assert read_constraints(tmp_path, WHEEL, "tiny") == "a==1 \\\n  --hash=sha256:00\nb<2\n"


def test_a_missing_file_and_one_that_includes_another_are_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"tiny\.build-constraints: 'pins\.txt' can't be read"):
        read_constraints(tmp_path, WHEEL, "tiny")
    (tmp_path / "pins.txt").write_text("a==1\n-c more.txt\n")
    with pytest.raises(ConfigError, match="line 2: build-constraints can't hold the option -c"):
        read_constraints(tmp_path, WHEEL, "tiny")


def test_a_time_keeps_its_zone():
    wheel = Wheel(exclude_newer="2026-03-01T12:00:00+02:00")
    assert upload_limit(wheel, "tiny") == "2026-03-01T10:00:00+00:00"


@pytest.mark.parametrize("text", ["7 days", "2026-02-30", "2026-03-01T12:00:00", "9999-12-31"])
def test_what_names_no_single_moment_is_refused(text):
    with pytest.raises(ConfigError, match="exclude-newer can't be"):
        read_wheel("tiny", {"exclude-newer": text})


def test_a_dockerfile_cant_be_limited():
    with pytest.raises(ConfigError, match="can't reach what a Dockerfile installs"):
        read_wheel("tiny", {"exclude-newer": "2026-03-01", "dockerfile": "Dockerfile"})
