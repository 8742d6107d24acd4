"""Chooses which of this wheel's builds to load, for the framework and the CUDA that are installed.

Each build has a folder here, which is laid out as if only that build were installed.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

# Importing `typing` would take longer than the whole choice.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

CPU = "cpu"


class HeldBuild:
    """One of the wheel's builds. With `and_later`, it serves later framework versions too."""

    def __init__(self, name: str, version: str, cuda: str, and_later: bool, **needs: Any) -> None:
        self.name = name
        self.version = version
        self.cuda = cuda
        self.and_later = and_later
        self.cubins: list[str] = needs.get("cubins", [])
        self.ptx: list[str] = needs.get("ptx", [])
        self.cxx11_abi: bool | None = needs.get("cxx11_abi")

    def runs_on(self, gpu: tuple[int, ...], driver: tuple[int, ...]) -> bool:
        """Return whether it has code for a compute capability, under a driver for some CUDA."""
        for arch in self.cubins:
            own = numbers(arch.rstrip("af"))
            if own == gpu or (own < gpu and own[0] == gpu[0] and not arch.endswith("a")):
                return True
        # A driver can't compile the PTX of a later toolkit.
        compiles = driver >= numbers(self.cuda)
        portable = [numbers(arch) for arch in self.ptx if arch[-1].isdigit()]
        return not (self.cubins or self.ptx) or (compiles and any(own <= gpu for own in portable))

    def serves(self, version: str) -> bool:
        """Return whether it works with this version of the framework."""
        own, other = numbers(self.version), numbers(version)
        return own <= other if self.and_later else own == other


def numbers(version: str) -> tuple[int, ...]:
    """Return the major and the minor number of a version, as far as it has them."""
    return tuple(int(part) for part in version.partition("+")[0].split(".")[:2] if part.isdigit())


def find_framework(names: list[str]) -> tuple[str, str, list[str]] | None:
    """Return the framework's version, its folder, and the names beside that folder.

    `names` starts with the name that it is imported by. It is not imported here.
    """
    spec = getattr(sys.modules.get(names[0]), "__spec__", None)
    for finder in sys.meta_path:
        if spec is None and hasattr(finder, "find_spec"):
            spec = finder.find_spec(names[0], None)
    if spec is None or not spec.origin:
        return None
    folder = os.path.dirname(spec.origin)
    beside = os.listdir(os.path.dirname(folder))
    records = [name[: -len(".dist-info")] for name in beside if name.endswith(".dist-info")]
    for name in names:
        versions = [record[len(name) + 1 :] for record in records if record.startswith(name + "-")]
        if len(versions) == 1:
            return versions[0], folder, beside
    # It was installed in some other way, such as from its checkout. Only the package itself knows.
    return str(__import__(names[0]).__version__), folder, beside


def for_cuda(builds: list[HeldBuild], cuda: str) -> list[HeldBuild]:
    """Return the builds that work with a CUDA version, or with "cpu". The best one is last."""
    any_cuda = [build for build in builds if not build.cuda]
    if cuda == CPU:
        return any_cuda + [build for build in builds if build.cuda == CPU]
    wanted = numbers(cuda)
    same_major = [build for build in builds if numbers(build.cuda)[:1] == wanted[:1]]
    same_major.sort(key=lambda build: numbers(build.cuda))
    # A build for a later minor version may call functions that this CUDA lacks.
    newer = [build for build in same_major if numbers(build.cuda)[: len(wanted)] > wanted]
    return any_cuda + newer[::-1] + [build for build in same_major if build not in newer]


def for_driver(builds: list[HeldBuild], driver: Any, package: str) -> list[HeldBuild]:
    """Return the builds for a framework that doesn't decide the CUDA. The best one is last."""
    on_cpu = for_cuda(builds, CPU)
    on_gpu = sorted((b for b in builds if b not in on_cpu), key=lambda b: numbers(b.cuda))
    newest = driver.cuda() if on_gpu and len(builds) > 1 else None
    if newest is None:
        return on_gpu + on_cpu

    too_new = [build for build in on_gpu if numbers(build.cuda)[0] > newest[0]]
    usable = [build for build in on_gpu if build not in too_new]
    gpus = driver.gpus() if usable and len(usable + on_cpu) > 1 else []
    served = {build: sum(build.runs_on(gpu, newest) for gpu in gpus) for build in usable}
    useless = [build for build in usable if gpus and not served[build]]
    useful = sorted((build for build in usable if build not in useless), key=served.__getitem__)

    if not useful and on_cpu and on_cpu[-1].cuda == CPU:
        import warnings

        what = "GPU" if useless else "driver, which runs CUDA {}.{} at most".format(*newest)
        warnings.warn(f"{package} runs on the CPU: it has no build for this {what}.", stacklevel=1)
    return too_new[::-1] + useless + on_cpu + useful


def for_abi(builds: list[HeldBuild], framework: str, cuda: str) -> list[HeldBuild]:
    """Leave out the builds for another C++ ABI than the installed framework has.

    torch 2.6's builds differ in it. Only an import tells, so a build for its own CUDA is trusted.
    """
    if builds and builds[-1].cuda != cuda and any(b.cxx11_abi is not None for b in builds):
        ask = getattr(__import__(framework), "compiled_with_cxx11_abi", None)
        return [build for build in builds if not ask or build.cxx11_abi in (None, bool(ask()))]
    return builds


def describe(framework: str, version: str, cuda: str | None) -> str:
    """Return a framework's version and a CUDA as messages show them."""
    parts = [f"{framework} {version}"] if framework else []
    if cuda:
        parts.append("the CPU" if cuda == CPU else f"CUDA {cuda}")
    return " for ".join(parts)


def choose(
    wheel: dict[str, Any],
    framework_cuda: Callable[[str, list[str]], str | None] | None,
    driver: Any,
) -> HeldBuild:
    """Return the build to load, or raise ImportError if none fits. `driver` is like `Driver`."""
    builds = [HeldBuild(**fields) for fields in wheel["builds"]]
    framework = wheel["framework"][0] if wheel["framework"] else ""
    version, cuda = "", os.environ.get(wheel["variable"], "").strip().lower() or None
    source = f" ({wheel['variable']} is set)" if cuda else ""
    found = find_framework(wheel["framework"]) if framework else None
    if found:
        version, folder, beside = found
        cuda = cuda or (framework_cuda(folder, beside) if framework_cuda else None)
    fitting = [build for build in builds if not framework or (found and build.serves(version))]
    package = wheel["package"]
    nearest = for_cuda(fitting, cuda) if cuda else for_driver(fitting, driver, package)
    fitting = for_abi(nearest, framework, cuda) if cuda and not source else nearest
    if fitting:
        return fitting[-1]

    if nearest:
        source = " with its C++ ABI"
    problem = f"{package} has no build for {describe(framework, version, cuda)}{source}"
    if framework and not found:
        problem = f"{package} needs {framework}, which is not installed"
    lines = [f"{problem}. This wheel holds builds for:"]
    for build in builds:
        shown = build.version + (" and later" if build.and_later else "")
        lines.append(f"  {describe(framework, shown, build.cuda)}")
    lines.append(
        f"Install one of these, look for a newer {package}, or compile it for what you have: "
        f"pip install --no-binary {package} --no-build-isolation --no-deps --force-reinstall "
        f"{package}"
    )
    raise ImportError("\n".join(lines), name=package)


class ChosenBuild:
    """Finds the wheel's outermost modules in one build's folder. Their submodules follow them."""

    def __init__(self, name: str, modules: list[str]) -> None:
        self.name = name
        self.modules = set(modules)
        self.here = os.path.dirname(os.path.abspath(__file__))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Return the build's module, if the import system would find the one that redirects."""
        usual = PathFinder.find_spec(name, path) if name in self.modules else None
        redirect = os.path.join(os.path.dirname(self.here), *name.split("."))
        if usual and usual.origin in (f"{redirect}.py", f"{redirect}/__init__.py"):
            return self.own_spec(name)
        return None

    def own_spec(self, name: str) -> ModuleSpec | None:
        """Return the build's module, if it has one of this name."""
        folder = os.path.join(self.here, self.name, *name.split(".")[:-1])
        spec = PathFinder.find_spec(name, [folder])
        return spec if spec and spec.origin else None

    def become(self, name: str, namespace: dict[str, Any]) -> None:
        """Turn the module that is running with these globals into the build's own."""
        spec: Any = self.own_spec(name)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

        if not spec.origin.endswith(".py"):
            from importlib.util import module_from_spec

            module = sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            # Another thread may already hold the module that this one replaces.
            namespace["__getattr__"] = lambda attribute: getattr(module, attribute)
            return

        # The import system keeps its state in the spec, so that object has to stay.
        if namespace.get("__spec__"):
            vars(namespace["__spec__"]).update(vars(spec))
        own = {"__file__": spec.origin, "__cached__": spec.cached, "__loader__": spec.loader}
        own["__path__"] = spec.submodule_search_locations
        namespace.update((key, value) for key, value in own.items() if key in namespace)
        exec(spec.loader.get_code(name), namespace)


def use(build: HeldBuild, modules: list[str]) -> ChosenBuild:
    """Make later imports, and searches such as `find_spec`, lead to this build."""
    chosen = ChosenBuild(build.name, modules)
    finders: list[Any] = sys.meta_path
    finders.insert(finders.index(PathFinder) if PathFinder in finders else 0, chosen)
    return chosen
