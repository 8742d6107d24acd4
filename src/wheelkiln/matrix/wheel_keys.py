"""Checks the values of a wheel's keys that name checks, libraries and requirements."""

from wheelkiln.accelerators.cuda.libraries import check_library_names
from wheelkiln.config.schema import Wheel
from wheelkiln.errors import ConfigError, suggest

CHECKS = (
    *("auditwheel", "code", "libraries", "rpath", "tags", "abi", "archs"),
    *("twine", "install", "symbols", "import", "test-command"),
)


def check_wheel_keys(wheel: Wheel, where: str) -> None:
    """Refuse what would otherwise fail, or be ignored, after the build."""
    check_library_names(wheel.cuda_libraries, f"{where}.cuda-libraries")
    for name in wheel.skip_checks:
        if name not in CHECKS:
            fix = suggest(name, CHECKS)
            raise ConfigError(f"{where}.skip-checks: no check is named {name!r}. {fix}")
    for name, text in wheel.replace_dependencies.items():
        if text and not _is_requirement(text):
            raise ConfigError(
                f"{where}.replace-dependencies: {text!r} is not a requirement. Write it with the "
                f'package\'s name, as in {name} = "{name}>=1.0", or write "" to remove it.'
            )
    if wheel.share_device_code and not wheel.merge:
        raise ConfigError(f"{where}.share-device-code is for a merged wheel. Add merge = true.")
    if wheel.config_settings and (wheel.build_command or wheel.dockerfile):
        raise ConfigError(
            f"{where}.config-settings are for the package's backend, which build-command and "
            "dockerfile replace. Remove one of the keys."
        )


def _is_requirement(text: str) -> bool:
    # Imported late: few tables have the key, and planning should not pay for the parser.
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except InvalidRequirement:
        return False
    return True
