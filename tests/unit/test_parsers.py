import random
from pathlib import Path

import pytest

from wheelkiln.accelerators.cuda.devices import Gpu, select_visible
from wheelkiln.config.globs import PathFilter, escape
from wheelkiln.config.scripts import parse_duration
from wheelkiln.config.sources import GitRef, parse_source
from wheelkiln.errors import ConfigError
from wheelkiln.jobs.example.interpreter import is_idle
from wheelkiln.launcher.archs import Arch, choose
from wheelkiln.launcher.arguments import Command
from wheelkiln.launcher.depfiles import read_dependencies, write_depfile
from wheelkiln.launcher.options import parse
from wheelkiln.system.excerpt import first_compiler_error
from wheelkiln.wheels.wheelfile import with_local_version


@pytest.mark.parametrize(
    ("patterns", "matched", "unmatched"),
    [
        (["*.py"], ["a.py", ".py"], ["b/a.py", "a.pyc"]),
        (["**/*.md"], ["README.md", "a/b/c.md"], ["a.mdx"]),
        (["**.cu"], ["k.cu", "a/k.cu"], ["k.cuh"]),
        (["csrc/**"], ["csrc/a/b", "csrc/new\nline"], ["x/csrc/a", "csrc2/a"]),
        (["a/**/b"], ["a/b", "a/x/y/b"], ["a/xb"]),
        (["*.cuh?", "v[0-9]+"], ["k.cu", "k.cuh", "v10"], ["k.cux", "v"]),
        (["**", "!examples/**", "examples/keep"], ["a", "examples/keep"], ["examples/x"]),
    ],
)
def test_path_filters(patterns, matched, unmatched):
    assert list(filter(PathFilter(patterns).matches, matched + unmatched)) == matched


def test_an_escaped_path_matches_itself_alone():
    rng = random.Random(1)
    for _ in range(500):
        path = "a" + "".join(rng.choices("ab*?+[]!\\ .-é/", k=rng.randint(0, 8)))
        only = PathFilter([escape(path)])
        assert only.matches(path) and not only.matches(path + "a") and not only.matches(path[1:])


@pytest.mark.parametrize("tool", ["nvcc", "c++"])
def test_parsing_a_command_loses_no_word(tool):
    rng = random.Random(2)
    pieces = [["-c"], ["a.cu"], ["-o", "a b.o"], ["-I", "x"], ["-Iy=z"], ["-DA=1"], ["-D", "B"]]
    pieces += [["-isystem", "s"], ["-lineinfo"], ["-std=c++17"], ["-MF", "d"], ["-O3"], ["-t4"]]
    for _ in range(300):
        chosen = rng.choices(pieces, k=rng.randint(0, 10))
        words = [word for piece in chosen for word in piece]
        command = Command(tool, tool, parse(tool, words))
        assert command.words() == words
        assert command.inputs == [word for word in words if word == "a.cu"]
        assert len(command.values("-I")) == sum(piece[0].startswith("-I") for piece in chosen)


def test_a_depfile_reads_back(tmp_path):
    rng = random.Random(3)
    depfile = str(tmp_path / "d")
    command = Command("c++", "", parse("c++", ["-c", "a.c", "-o", "a b.o", "-MD", "-MF", depfile]))
    for _ in range(200):
        files = ["/" + "".join(rng.choices("ab #$é", k=rng.randint(1, 6))) for _ in range(3)]
        write_depfile(command, files)
        assert read_dependencies(depfile) == files


@pytest.mark.parametrize(
    ("own", "chosen"),
    [
        ("", "8.0 9.0+PTX"),
        ("7.5 12.0", "8.0 9.0+PTX"),
        ("9.0a", None),
        ("8.0 9.0a", "8.0 9.0a+PTX"),
        ("9.0 9.0a", "9.0+PTX"),
        ("8.9 9.0", "8.9 9.0+PTX"),
        ("10.0 12.0", "10.0+PTX"),
        ("9.0a 10.0", "9.0a+PTX"),
    ],
)
def test_a_file_gets_the_wanted_architectures_from_its_own_oldest_on(own, chosen):
    result = choose([Arch(80), Arch(90, ptx=True)], [Arch.parse(text) for text in own.split()])
    assert (result and " ".join(map(str, result))) == chosen


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("git+https://h.invalid/a.git@release/1", ("https://h.invalid/a.git", "release/1", "")),
        ("git+ssh://git@h.invalid/a", ("ssh://git@h.invalid/a", "HEAD", "")),
        ("git+git@h.invalid:a@v1#subdirectory=csrc/x", ("git@h.invalid:a", "v1", "csrc/x")),
        ("git+file:///a b@v1", ("file:///a b", "v1", "")),
    ],
)
def test_git_sources(text, expected):
    assert parse_source(text, Path("/"), "source") == GitRef(*expected)


@pytest.mark.parametrize(
    ("version", "labelled"),
    [
        ("1.0", "1.0+cu130torch2.14"),
        ("1.0.dev1+g12ab", "1.0.dev1+g12ab.cu130torch2.14"),
        ("1.0+cu12torch2.4cxx11abiTRUE", "1.0+cu130torch2.14"),
    ],
)
def test_local_versions(version, labelled):
    assert with_local_version(version, "cu130torch2.14") == labelled


@pytest.mark.parametrize(
    "error",
    [
        'k.cu(3): error: identifier "x" is undefined',
        "a.cpp:1:10: fatal error: b.h: No such file or directory",
        "nvcc fatal   : Unknown option '-x'",
        "ptxas error   : Entry function uses too much shared data",
        "/usr/bin/ld: cannot find -lmissing: No such file or directory",
    ],
)
def test_the_first_compiler_error_is_found_among_noise(error):
    noise = [
        "g++ -Werror=x -c error.cpp",
        "a.cpp:1:1: warning: error_code is unused",
        "FAILED: a.o",
    ]
    assert first_compiler_error([*noise, error, "b.cpp:2:2: error: later"]) == error


def test_durations_are_read_as_they_are_written():
    chance = random.Random(0)
    for _ in range(200):
        hours, minutes, seconds = (chance.randint(1, 99) for _ in range(3))
        text = chance.choice(["", " "]).join([f"{hours}h", f"{minutes}M", f"{seconds}.5s"])
        assert parse_duration(text, "") == hours * 3600 + minutes * 60 + seconds + 0.5
        with pytest.raises(ConfigError):
            parse_duration(chance.choice([f"-{text}", f"{text}1", f"{hours}ms", "0s", ""]), "")


def test_a_script_tests_nothing_until_one_line_does_something():
    idle = ["", "#!/bin/bash", "set -euxo pipefail", "# python a.py", 'echo "a; python b.py"']
    idle += ["pip install -r requirements.txt", "python3 -m pip install \\\n  a 'b>=1' 2>&1"]
    idle += ["export A=1", "A='b c'", "cd a && echo b", 'cd "$(dirname "$0")"', "exit 0"]
    busy = ["python a.py", "echo a && pytest", 'echo "$(python a.py)"', "A=1 ./run", "exit 1"]
    busy += ["echo '#'; bash run.sh", "echo a | python", "pip check", "setup.sh", "A=`pytest`"]
    busy += ["DATA=dataset python a.py", f"OPTIONS={'k=v,' * 60} python a.py"]
    chance = random.Random(0)
    for _ in range(300):
        lines = chance.choices(idle, k=chance.randint(0, 6))
        assert is_idle("\n".join(lines)), lines
        lines.insert(chance.randint(0, len(lines)), chance.choice(busy))
        assert not is_idle("\n".join(lines)), lines


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("2,0", "20"), ("", ""), ("-1", ""), ("1,7,2", "1"), (" 1, GPU-c", "12"), ("GPU-", "")],
)
def test_cuda_visible_devices(visible, expected):
    found = [Gpu(str(index), f"GPU-{letter}0", "") for index, letter in enumerate("abc")]
    assert "".join(gpu.ordinal for gpu in select_visible(found, visible)) == expected
