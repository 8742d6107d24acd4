"""One selected example, as planning hands it to the runner."""

from typing import NamedTuple

from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.matrix.places import Place


class Example(NamedTuple):
    name: str
    folder: str
    """From the project's root."""
    settings: ScriptSettings
    place: Place
