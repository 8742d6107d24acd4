"""One selected example, as planning hands it to the runner."""

from typing import NamedTuple

from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.matrix.places import Place


class Example(NamedTuple):
    """An example's folder, and how and where its script runs."""

    name: str
    folder: str
    """Relative to the project's root."""
    settings: ScriptSettings
    place: Place
