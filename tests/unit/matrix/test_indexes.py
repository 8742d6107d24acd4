"""The index of changed paths gives the same answers as trying every path."""

import random

from wheelkiln.config.globs import PathFilter, PathIndex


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
