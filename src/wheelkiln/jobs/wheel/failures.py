"""Words the failure of one of a wheel's checks."""

from wheelkiln.errors import WheelkilnError


def failed_check(name: str, problem: str) -> WheelkilnError:
    """Return the error for a failed check, with the key that skips it."""
    return WheelkilnError(
        f"check {name!r}: {problem}\n"
        f'To have the wheel without this check, give it skip-checks = ["{name}"].'
    )
