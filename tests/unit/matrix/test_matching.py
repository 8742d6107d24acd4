"""Which cells of images and wheels belong together."""

from types import SimpleNamespace

import pytest

from wheelkiln.matrix.cells import make_cell
from wheelkiln.matrix.matching import closest_cells, image_matches_wheel
from wheelkiln.model.plan import Job, Placement

WHEEL = {"python": "3.12", "torch": "2.14.1", "cuda": "13.0", "platform": "x86_64"}


@pytest.mark.parametrize(
    ("cell", "platforms", "matches"),
    [
        ({"os": "debian"}, (), True),
        ({"image.cuda": "13.0.1", "torch": "2.14.0"}, ("linux/amd64",), True),
        ({"image.cuda": "12.8.1", "torch": "2.14.1"}, (), False),
        ({"python": "3.1"}, (), False),
        ({"platform": "anything"}, ("linux/amd64", "linux/arm64"), True),
        ({}, ("linux/arm64",), False),
    ],
)
def test_an_image_matches_a_wheel_on_the_axes_that_both_have(cell, platforms, matches):
    image = Job("i", "image", "i", cell, [], "", title="", placement=Placement(platforms=platforms))
    wheel = Job("w", "wheel", "w", WHEEL, [], "", title="")
    assert image_matches_wheel(image, wheel) == matches


def closest(own, others, any_python=False):
    """Return the positions of the closest of some cells, each given by how it differs."""
    targets = [
        SimpleNamespace(cell=make_cell(WHEEL | other), at=at) for at, other in enumerate(others)
    ]
    found = closest_cells(make_cell(WHEEL | own), targets, any_python=any_python)
    return [target.at for target in found]


def test_a_needed_cell_has_the_same_versions_or_else_lacks_the_axis():
    assert closest({}, [{"torch": None}, {"torch": "2.14.0"}, {"torch": "2.13.0"}]) == [1]
    assert closest({}, [{"torch": "2.13.0"}, {"torch": None}]) == [1]
    assert closest({}, [{"cuda": "cpu"}, {"platform": "aarch64"}]) == []


def test_a_cell_without_an_axis_matches_each_version_of_it():
    assert closest({"cuda": None}, [{}, {"cuda": "12.8"}]) == [0, 1]
    assert closest({"cuda": None}, [{}, {"cuda": None}]) == [1]


def test_another_pythons_cell_is_taken_only_if_allowed_and_none_is_closer():
    others = [{"python": "3.10"}, {"python": "3.11"}]
    assert closest({}, others) == []
    assert closest({}, others, any_python=True) == [0]
    assert closest({}, [*others, {"cuda": None}], any_python=True) == [2]
