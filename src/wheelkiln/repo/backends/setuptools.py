"""Reads the version as setuptools does: from pyproject.toml, else setup.py, else setup.cfg."""

import ast
import configparser
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from wheelkiln.config.decode import value_at
from wheelkiln.repo.static_eval.expressions import Unknown
from wheelkiln.repo.static_eval.setup_call import SetupCall

from .base import PackageFolder, StatedVersion, UnreadableVersion, is_git_plugin

FILES = ("setup.py", "setup.cfg")
_DYNAMIC = "tool.setuptools.dynamic.version"
# These plug-ins replace any version that is stated. setuptools-scm doesn't.
_GIT_TABLES = ("setuptools-git-versioning", "versioningit")
_GIT_KEYWORDS = ("setuptools_git_versioning", "pbr")


def read_version(package: PackageFolder) -> StatedVersion | None:
    """Return the version that setuptools gives, or None if that is left to git's tags."""
    return SetuptoolsProject(package).version()


class SetupScript(SetupCall):
    """A package's setup.py. A missing file passes no keyword."""

    def __init__(self, package: PackageFolder, file: Path) -> None:
        is_there = package.files.is_file(file)
        super().__init__(package.syntax_tree(file) if is_there else ast.Module([], []))
        self._package, self.file = package, file

    def version(self) -> StatedVersion | None:
        """Return the version that `setup()` gets, if the script spells one out."""
        value = self.keyword("version")
        if value and len(self.calls) > 1:
            value = Unknown("setup() is called more than once")
        value = self._package.known(value, "setup(version)", self.file)
        return self._package.stated(str(value), self.file) if value else None


class SetuptoolsProject:
    """A package's settings for setuptools, from all three of its files."""

    def __init__(self, package: PackageFolder, cfg_name: str = "setup.cfg") -> None:
        self._package = package
        self._cfg_file = package.folder / cfg_name

    @cached_property
    def script(self) -> SetupScript:
        """The package's setup.py."""
        return SetupScript(self._package, self._package.folder / "setup.py")

    @cached_property
    def cfg(self) -> configparser.RawConfigParser:
        """The package's setup.cfg, which is empty if there is none."""
        parser = configparser.RawConfigParser()
        if self._package.files.is_file(self._cfg_file):
            text = self._package.text(self._cfg_file)
            try:
                with self._package.time_limit(self._cfg_file, "its keys"):
                    parser.read_string(text, self._cfg_file.name)
            except configparser.Error as error:
                raise self._package.error(self._cfg_file, " ".join(str(error).split())) from None
        return parser

    def version(self) -> StatedVersion | None:
        """Return the version that a build gives, or None if that is left to git's tags."""
        tools = self._package.setting("tool", dict) or {}
        if tools.keys() & _GIT_TABLES or any(map(self.script.arguments, _GIT_KEYWORDS)):
            return None
        generated = self._file_written_by_scm()
        try:
            found = self._stated_version()
        except UnreadableVersion:
            # The version is probably imported from that file, which only a build writes.
            if generated:
                return None
            raise
        if found is None or generated in self._package.files.files_read:
            return None
        return self._with_build_tag(found)

    def cfg_version(self) -> StatedVersion | None:
        """Return the version that setup.cfg states or points to, if it has one."""
        text = self.cfg.get("metadata", "version", fallback="")
        if text.startswith("attr:"):
            return self._attribute(text.removeprefix("attr:"), self._cfg_file)
        if text.startswith("file:"):
            return self._in_files(text.removeprefix("file:").split(","))
        return self._package.stated(text, self._cfg_file) if text else None

    def _stated_version(self) -> StatedVersion | None:
        if self._package.setting(_DYNAMIC, dict):
            return self._pyproject_version()
        if is_git_plugin(self.script.module_called_for("version")):
            return None
        if found := self.script.version():
            return found

        if self.script.may_pass_more and not self._has_git_plugin():
            problem = "only running the file would tell whether setup() gets a version"
            raise self._package.error(self.script.file, problem)
        return self.cfg_version()

    def _has_git_plugin(self) -> bool:
        return (
            self._package.requires_git_plugin()
            or self._package.setting("tool.setuptools_scm", dict) is not None
            or any(map(self.script.mentions, ("use_scm_version", *_GIT_KEYWORDS)))
        )

    def _file_written_by_scm(self) -> Path | None:
        """Return the file into which setuptools-scm writes the version, if there is one."""
        table = self._package.setting("tool.setuptools_scm", dict)
        for settings in (table, self.script.keyword("use_scm_version")):
            if name := value_at(settings, "version_file") or value_at(settings, "write_to"):
                return self._package.folder / str(name)
        return None

    def _pyproject_version(self) -> StatedVersion | None:
        package = self._package
        if name := package.setting(f"{_DYNAMIC}.attr"):
            return self._attribute(name, package.pyproject)
        names = value_at(package.document, f"{_DYNAMIC}.file")
        if not names:
            raise package.error(package.pyproject, f"{_DYNAMIC} has neither attr nor file")
        return self._in_files(names if isinstance(names, list) else [names])

    def _with_build_tag(self, found: StatedVersion) -> StatedVersion:
        """Append setup.cfg's `tag_build`, as the `egg_info` command does."""
        if self.cfg.get("egg_info", "tag_date", fallback="").lower() in ("1", "true", "yes", "on"):
            raise self._package.error(self._cfg_file, "tag_date adds the day of the build")
        tag = self.cfg.get("egg_info", "tag_build", fallback="")
        if not tag or str(found.version).endswith((tag, f"{tag}0")):
            return found
        return self._package.stated(f"{found.version}{tag}", found.file)

    def _in_files(self, names: list[Any]) -> StatedVersion:
        paths = [self._package.folder / str(name).strip() for name in names]
        # setuptools skips the files that are missing.
        present = list(filter(self._package.files.is_file, paths)) or paths
        return self._package.stated("\n".join(map(self._package.text, present)).strip(), present[0])

    def _attribute(self, dotted_name: str, settings_file: Path) -> StatedVersion | None:
        """Return the value of `attr: module.name`."""
        package = self._package
        module, _, name = dotted_name.strip().rpartition(".")
        for stem in self._module_stems(module or "__init__"):
            if file := package.module_file(stem):
                break
        else:
            if is_git_plugin(module):
                return None
            raise package.error(settings_file, f"attr names the module {module}, which is missing")
        value = self._value_in_module(file, name)
        parts = value if isinstance(value, tuple | list) else [value]
        return package.stated(".".join(map(str, parts)), file)

    def _value_in_module(self, file: Path, name: str) -> Any:
        # setuptools imports the module only if the first assignment is not a literal.
        with suppress(StopIteration, ValueError, TypeError, RecursionError):
            return ast.literal_eval(next(self._package.assignments(file, name)))
        return self._package.constant(file, name)

    def _module_stems(self, module: str) -> list[Path]:
        """Return where a module may be, most likely first, as paths without `.py`."""
        folder, parts, package_dir = self._package.folder, module.split("."), self._package_dir()
        for length in range(len(parts), -1, -1):
            if (mapped := package_dir.get(".".join(parts[:length]))) is not None:
                return [folder.joinpath(str(mapped), *parts[length:]), folder.joinpath(*parts)]
        searched = self._package.setting("tool.setuptools.packages.find.where", list)
        searched = searched or cfg_list(self.cfg, "options.packages.find", "where")
        # setuptools looks into src/ by itself only if no package is listed.
        defaults = [".", "src"] if self._lists_packages() else ["src", "."]
        return [folder.joinpath(str(top), *parts) for top in (*searched, *defaults)]

    def _package_dir(self) -> dict[str, Any]:
        """Return the folder of each package that is not in its default place."""
        table = self._package.setting("tool.setuptools.package-dir", dict)
        table = table or self.script.keyword("package_dir")
        for part in table.values() if isinstance(table, dict) else [table]:
            self._package.known(part, "setup(package_dir)", self.script.file)
        if table and isinstance(table, dict):
            return table

        entries = (entry.partition("=") for entry in cfg_list(self.cfg, "options", "package_dir"))
        return {name.strip(): path.strip() for name, _, path in entries}

    def _lists_packages(self) -> bool:
        table = self._package.setting("tool.setuptools", dict) or {}
        return any(
            key.replace("_", "-") in table
            or self.cfg.has_option("options", key)
            or self.script.keyword(key) is not None
            for key in ("packages", "py_modules")
        )


def cfg_list(
    cfg: configparser.RawConfigParser, section: str, key: str, separator: str = ","
) -> list[str]:
    """Return a list from setup.cfg, which has an item on each line, or one line of items."""
    older_spelling = cfg.get(section, key.replace("_", "-"), fallback="")
    text = cfg.get(section, key, fallback=older_spelling)
    items = text.splitlines() if "\n" in text else text.split(separator)
    return [item.strip() for item in items if item.strip()]
