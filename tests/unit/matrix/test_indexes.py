"""The indexes that keep planning linear give the same answers as trying every pair."""

import itertools
import random

from wheelkiln.config.globs import PathFilter, PathIndex
from wheelkiln.matrix.expand import expand
from wheelkiln.matrix.matching import CellMatcher
from wheelkiln.model.plan import Job, Placement


def test_the_path_index_finds_the_first_match():
    rng = random.Random(11)
    pieces = ["a", "b", "ab", "/", "/", "/", "*", "**", "**/", "?", "+", "[a/]", "\\a", "./"]
    names = ["a", "b", "ab", "aa"]
    found = 0
    for _ in range(3000):
        paths = {"/".join(rng.choices(names, k=rng.randint(1, 3))) for _ in range(8)}
        paths = sorted({*paths, rng.choice(names) + "/"})
        patterns = [
            rng.choice(["", "", "!"]) + "".join(rng.choices(pieces, k=rng.randint(1, 4)))
            for _ in range(rng.randint(1, 3))
        ]
        matches = PathFilter(patterns).matches
        first = next((p for p in paths if matches(p) or matches(p.removesuffix("/"))), None)
        assert PathIndex(paths).first_match(patterns) == first, patterns
        found += 1 if first else 0
    assert found > 500


def test_rules_reach_exactly_the_cells_that_agree_with_them():
    rng = random.Random(12)
    for _ in range(500):
        axes = {axis: rng.choices("123", k=rng.randint(1, 3)) for axis in rng.sample("abc", 2)}

        def rules(keys):
            chosen = (rng.sample(keys, rng.randint(1, 2)) for _ in range(rng.randrange(3)))
            return [{key: rng.choice("1234") for key in some} for some in chosen]

        exclude, include = rules([*axes]), rules([*axes, "z"])
        cells = [dict(zip(axes, v, strict=True)) for v in itertools.product(*axes.values())]
        cells = [cell for cell in cells if not any(r.items() <= cell.items() for r in exclude)]
        added = []
        for entry in include:
            own = {key: value for key, value in entry.items() if key in axes}
            extended = [cell for cell in cells if own.items() <= cell.items()]
            for cell in extended:
                cell.update(entry)
            added += [] if extended else [entry]
        assert [cell.values for cell in expand(axes, exclude, include)] == cells + added


def test_images_and_wheels_match_on_the_axes_that_both_have():
    rng = random.Random(13)

    def jobs(name, axes, cell, placement):
        cells = (
            {axis: rng.choice(["1.0", "1.0.1", "2.0"]) for axis in rng.sample(axes, 2)}
            for _ in range(6)
        )
        return [
            Job(f"{name}{n}", name, name, own | cell(), [], "", title="", placement=placement())
            for n, own in enumerate(cells)
        ]

    def agree(image, wheel):
        platform = "linux/amd64" if wheel.cell["platform"] == "x86_64" else "linux/arm64"
        versions = [(v, wheel.cell.get(k.split(".")[-1], v)) for k, v in image.cell.items()]
        is_for_it = platform in (image.placement.platforms or [platform])
        return is_for_it and all(ours[:3] == theirs[:3] for ours, theirs in versions)

    for _ in range(200):
        images = jobs(
            "image",
            ["python", "image.cuda", "cuda", "os"],
            dict,
            lambda: Placement(platforms=rng.choice([(), ("linux/amd64",)])),
        )
        wheels = jobs(
            "wheel",
            ["python", "cuda", "torch"],
            lambda: {"platform": rng.choice(["x86_64", "aarch64"])},
            Placement,
        )
        matcher = CellMatcher()
        for image in images:
            assert matcher.partners(image, images, wheels) == [w for w in wheels if agree(image, w)]
        for wheel in wheels:
            assert matcher.partners(wheel, images, wheels) == [i for i in images if agree(i, wheel)]
