"""Whether a header's absence can be recorded. Each case is checked against gcc."""

import subprocess

import pytest

from wheelkiln.launcher.includes import has_unknown_probe

WRAPPER = "#define HAS(x) __has_include(x)"


def probes_the_header(lines, folder):
    """Return whether adding kernels/fast.h changes what gcc makes of these lines."""
    source = "\n".join([*lines, "yes", "#endif\n"])
    argv = ["gcc", "-E", "-P", f"-I{folder}", "-"]
    before = subprocess.check_output(argv, input=source, text=True)
    (folder / "kernels").mkdir()
    (folder / "kernels/fast.h").touch()
    return subprocess.check_output(argv, input=source, text=True) != before


@pytest.mark.parametrize(
    ("library", "own", "is_unknown"),
    [
        ([], ["#if defined(__has_include) && __has_include(<kernels/fast.h>) // so"], False),
        ([WRAPPER, "#if HAS(<kernels/fast.h>)"], [], False),
        ([], ["#define HAS(x) __has_include(<kernels/x.h>)", "#if HAS(fast)"], True),
        (["#define HAS(x) __has_include(<kernels/x.h>)", "#if HAS(fast)"], [], True),
        (["#define P __has_include"], ['#define N "kernels/fast.h"', "#if P(N)"], True),
        ([WRAPPER], ["#define DIR kernels", "#if HAS(<DIR/fast.h>)"], True),
        ([WRAPPER, "#define K(n) HAS(<kernels/n.h>)", "#define F K(fast)"], ["#if F"], True),
        ([], ['#define N "kernels/fast.h"', "#if __has_include /* */ (N)"], True),
    ],
)
def test_a_probe_is_known_only_if_a_directive_names_its_header(library, own, is_unknown, tmp_path):
    assert probes_the_header([*library, *own], tmp_path)
    assert (
        has_unknown_probe(*(list(map(str.encode, lines)) for lines in (own, library))) == is_unknown
    )
