"""Names and versions for the wheels of a nightly."""

import time

from wheelkiln.config.project import Project
from wheelkiln.config.release import check_nightly_name, released_wheels
from wheelkiln.config.sources import own_folder
from wheelkiln.errors import ConfigError
from wheelkiln.model.nightly import Nightly

from .git import git_line


def nightly_of_commit(project: Project, name_template: str = "{name}") -> Nightly:
    """Return the label for HEAD, whose author date becomes the version's dev number."""
    seconds = git_line(project.root, "log", "-1", "--no-show-signature", "--format=%at")
    if not seconds:
        raise ConfigError("a nightly's version is its commit's date, and there is no commit here.")
    return Nightly(time.strftime("%Y%m%d%H%M%S", time.gmtime(int(seconds))), name_template)


def nightly_labels(project: Project) -> dict[str, Nightly]:
    """Return a label for each of the project's own wheels. Released ones take `nightly-name`."""
    config, plain = project.config, nightly_of_commit(project)
    labels = {name: plain for name, wheel in config.wheels.items() if own_folder(project, wheel)}
    if config.publish:
        released = released_wheels(project, config.publish)
        check_nightly_name(config.publish, released)
        labels |= dict.fromkeys(released, plain._replace(template=config.publish.nightly_name))
    return labels
