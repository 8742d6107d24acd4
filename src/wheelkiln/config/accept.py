"""The results that fail a run unless `accept` names them. docs/configuration.md describes each."""

from wheelkiln.errors import WheelkilnError

from .schema import Config
from .schema import Risk as Risk

WHEEL_RISKS: tuple[Risk, ...] = (
    *("executable-stack", "fixed-gpu", "missing-extension", "missing-licence", "missing-secret"),
    *("native-cpu", "newer-system", "partial-files", "unused-key"),
)
"""Those that decide whether a wheel is built."""


def accepted_for_wheels(config: Config) -> list[Risk]:
    """Return the part of `accept` that is an input of every wheel."""
    return [risk for risk in WHEEL_RISKS if risk in config.accept]


def if_accepted(
    config: Config, risk: Risk, problem: str, error: type[WheelkilnError] = WheelkilnError
) -> str:
    """Return `problem`, to be shown as a warning, if the table accepts it. Otherwise raise it."""
    if risk not in config.accept:
        raise error(f'{problem} To go on all the same, add "{risk}" to tool.wheelkiln.accept.')
    return problem
