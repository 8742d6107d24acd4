"""The pretended nvidia-smi answers in the forms that builds parse."""

import pytest

from wheelkiln.accelerators.cuda.scripts.nvidia_smi import answer


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        ("--query-gpu=compute_cap --format=csv", ["compute_cap", "9.0"]),
        ("-i 0 --query-gpu index,compute_cap --format csv,noheader,nounits", ["0, 9.0"]),
        ("--query-gpu=driver_version,memory.total --format=csv,noheader", ["525.60.13, [N/A]"]),
    ],
)
def test_a_query(arguments, lines):
    assert answer("9.0", "12.8", arguments.split()) == lines


def test_the_list_and_the_summary():
    assert [line[:6] for line in answer("9.0", "12.8", ["-L"])] == ["GPU 0:"]
    assert "CUDA Version: 12.8" in answer("9.0", "12.8", [])[0]
