"""Tells build tools where the cell's system is, and which platform they build for."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from wheelkiln.environments.cell import installed_distributions
from wheelkiln.toolchain.conda import conda_prefix
from wheelkiln.toolchain.venv import Environment

from .toolchain import Toolchain

# These packages hold a program that a build runs, which must be this machine's.
_BUILD_PROGRAMS = ("ninja", "cmake", "patchelf", "swig")


def system_variables(toolchain: Toolchain, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that show a build the cell's system. They extend those in `env`."""
    gcc, prefix, runtime = toolchain.gcc, toolchain.system_libraries, toolchain.runtime
    first: dict[str, list[Path]] = {}
    variables, linked = {}, []
    if gcc and gcc.prefix:
        first["PATH"] = [gcc.programs]
    if toolchain.is_portable:
        # This machine's libraries are built for its own glibc, so nothing may find them.
        variables["PKG_CONFIG_LIBDIR"] = str(runtime.work / "no-packages")
        variables["CMAKE_TOOLCHAIN_FILE"] = str(_write_cmake_file(toolchain))
        variables = {name: value for name, value in variables.items() if name not in env}

    if prefix:
        pkg_config = conda_prefix(runtime, "pkg-config", ["pkg-config"]) / "bin"
        first["PATH"] = [*first.get("PATH", []), pkg_config]
        first["CPATH"], first["LIBRARY_PATH"] = [prefix / "include"], [prefix / "lib"]
        first["CMAKE_PREFIX_PATH"] = [prefix]
        first["PKG_CONFIG_PATH"] = [prefix / "lib/pkgconfig", prefix / "share/pkgconfig"]
        linked.append(prefix / "lib")
    if toolchain.emulator and (home := toolchain.cuda_home):
        linked += [home.library_folder, home.driver_folder]

    for name, folders in first.items():
        variables[name] = os.pathsep.join(map(str, filter(None, [*folders, env.get(name)])))
    if prefix and not toolchain.emulator:
        # For programs such as gsl-config. Last, since the packages bring a curl and the like too.
        variables["PATH"] += f"{os.pathsep}{prefix / 'bin'}"
    if linked:
        # A cross gcc doesn't read LIBRARY_PATH. Only `-L`, since Meson gives these to nvcc too.
        flags = [f"-L{folder}" for folder in linked]
        variables["LDFLAGS"] = f"{env.get('LDFLAGS', '')} {shlex.join(flags)}".strip()
    return variables


def _write_cmake_file(toolchain: Toolchain) -> Path:
    """Write a toolchain file: https://cmake.org/cmake/help/latest/manual/cmake-toolchains.7.html"""
    assert toolchain.gcc
    sysroot = toolchain.gcc.sysroot
    lines = [
        "list(APPEND CMAKE_SYSTEM_IGNORE_PREFIX_PATH / /usr /usr/local)",
        f"list(APPEND CMAKE_SYSTEM_INCLUDE_PATH [==[{sysroot}/usr/include]==])",
        f"list(APPEND CMAKE_SYSTEM_LIBRARY_PATH [==[{sysroot}/usr/lib64]==])",
    ]
    if emulator := toolchain.emulator:
        lines += [
            "set(CMAKE_SYSTEM_NAME Linux)",
            f"set(CMAKE_SYSTEM_PROCESSOR {toolchain.cell.platform})",
            f"set(CMAKE_CROSSCOMPILING_EMULATOR [==[{emulator.run}]==])",
        ]
    file = toolchain.runtime.work / "toolchain.cmake"
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return file


def write_meson_file(toolchain: Toolchain) -> Path:
    """Write a cross file: https://mesonbuild.com/Cross-compilation.html"""
    assert toolchain.emulator
    platform, run = toolchain.cell.platform, str(toolchain.emulator.run)
    programs = {"c": "gcc", "cpp": "g++", "cuda": "nvcc", "exe_wrapper": run}
    programs |= {name: name for name in ("ar", "strip", "pkg-config", "cmake")}
    machine = {"system": "linux", "cpu_family": platform, "cpu": platform, "endian": "little"}

    lines = []
    for section, values in (("binaries", programs), ("host_machine", machine)):
        lines += [f"[{section}]", *(f"{key} = {value!r}" for key, value in values.items())]
    file = toolchain.runtime.work / "cross.ini"
    file.write_text("\n".join([*lines, "[properties]", "needs_exe_wrapper = true\n"]), "utf-8")
    return file


def install_native_programs(toolchain: Toolchain, environment: Environment) -> None:
    """Replace the build programs in an emulated environment by this machine's, of equal version."""
    installed = installed_distributions([str(environment.site)])
    wanted = [f"{name}=={installed[name].version}" for name in _BUILD_PROGRAMS if name in installed]
    platform = f"--python-platform={toolchain.runtime.platform}-manylinux_2_28"
    options = [platform, "--no-deps"]
    environment.install(wanted, "installing the build's programs", options=options, pinned=False)
