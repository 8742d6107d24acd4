"""Finds the settings for a run that tries the newest release of a framework, or its nightly."""

from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.ticket import Trial
from wheelkiln.config.wheels import wheel_key
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.matrix.cells import read_matrix

from .matrices import compat_entry, minors_in, narrowed, upgradable_frameworks
from .releases import find_nightly, find_releases, in_order


def find_trial(project: Project, warnings: list[str], *, nightly: bool) -> Trial:
    """Ask the indexes, and return each default wheel's matrix for what they have."""
    config, trial = project.config, Trial({}, {})
    matrices = {}
    for name, wheel in config.wheels.items():
        if wheel.default:
            matrices[name] = config.matrix if wheel.matrix is None else wheel.matrix
            where = TABLE if wheel.matrix is None else wheel_key(name)
            read_matrix(matrices[name], f"{where}.matrix")
    for framework in upgradable_frameworks(config):
        axis = framework.name
        own = {name: matrix for name, matrix in matrices.items() if axis in matrix}
        if not own:
            continue
        oldest = in_order(minors_in(matrix, axis)[-1] for matrix in own.values())[0]
        if nightly:
            release = find_nightly(framework, config, oldest)
        elif found := find_releases(framework, config, oldest, warnings):
            release = found[-1]
        else:
            raise WheelkilnError(f"the package index has no {axis} from {oldest} on to try.")
        entry = compat_entry(framework, config, release, is_new=True)
        trial.compat[axis] = {release.minor: entry}
        trial.matrices.update({name: narrowed(own[name], axis, release) for name in own})
    if not trial.matrices:
        names = " or ".join(framework.name for framework in upgradable_frameworks(config))
        raise ConfigError(f"no default wheel has a {names} axis, so there is no upgrade to try.")
    return trial
