"""Stands in for GitHub's own actions, which a runner with no network can't fetch.

`python stand_in_actions.py NAME` does what that action does, with the inputs in `WITH_*`.
Repositories, artifacts and caches are folders below `STAND_IN_GITHUB`.
"""

import fnmatch
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Each action's inputs that the workflows use.
INPUTS = {
    "checkout": "repository ref path fetch-depth submodules lfs sparse-checkout "
    "persist-credentials",
    "setup-python": "python-version",
    "upload-artifact": "name path include-hidden-files overwrite if-no-files-found retention-days",
    "download-artifact": "pattern path merge-multiple",
    "cache/restore": "path key restore-keys",
    "cache/save": "path key",
}


def install(folder):
    """Write each action as a composite one that runs this file."""
    for name, inputs in INPUTS.items():
        step = {"id": "it", "shell": "bash", "run": f'"{sys.executable}" -I "{__file__}" {name}'}
        step["env"] = {f"WITH_{key}": f"${{{{ inputs.{key} }}}}" for key in inputs.split()}
        action = {
            "name": name,
            "inputs": {key: {"default": ""} for key in inputs.split()},
            "outputs": {"python-path": {"value": "${{ steps.it.outputs.python-path }}"}},
            "runs": {"using": "composite", "steps": [step]},
        }
        (folder / name).mkdir(parents=True)
        (folder / name / "action.yml").write_text(json.dumps(action))


def append(variable, line):
    with open(os.environ[variable], "a") as file:
        print(line, file=file)


def checkout(github, given):
    origin = github / "repositories" / (given["repository"] or os.environ["GITHUB_REPOSITORY"])
    path = given["path"] or "."
    subprocess.run(["git", "clone", "-q", origin, path], check=True)
    git = ["git", "-C", path]
    if given["sparse-checkout"]:
        subprocess.run([*git, "sparse-checkout", "set", given["sparse-checkout"]], check=True)
    commit = given["ref"] or os.environ["GITHUB_SHA"]
    subprocess.run([*git, "checkout", "-q", "--detach", commit], check=True)
    # Jobs would share one home, and with it wheelkiln's cache.
    if not given["path"] and not os.environ.get("STAND_IN_KEEPS_DISK"):
        home = Path(os.environ["RUNNER_TEMP"], "home")
        for cache in github.glob("home/.cache/wheelkiln-*"):
            shutil.copytree(cache, home / ".cache" / cache.name, symlinks=True)
        append("GITHUB_ENV", f"HOME={home}")


def setup_python(github, given):
    python = (github / f"python{given['python-version']}").resolve(strict=True)
    append("GITHUB_OUTPUT", f"python-path={python}")
    append("GITHUB_ENV", f"LD_LIBRARY_PATH={github / 'python-libraries'}")


def upload_artifact(github, given):
    lines, artifact = given["path"].split(), github / "artifacts" / given["name"]
    assert given["overwrite"] == "true" or not artifact.exists(), "that artifact exists"
    assert 0 < int(given["retention-days"]) <= 30, "it would use up the quota"
    shutil.rmtree(artifact, ignore_errors=True)
    paths = [line for line in lines if not line.startswith("!")]

    def left_out(folder, names):
        return [name for name in names if f"!{folder}/{name}" in lines]

    for path in filter(os.path.exists, paths):
        below = os.path.relpath(path, os.path.commonpath(paths) or ".")
        shutil.copytree(path, artifact / below, ignore=left_out)


def download_artifact(github, given):
    names = [path.name for path in github.glob("artifacts/*")]
    for pattern in given["pattern"].strip("{}").split(","):
        for name in fnmatch.filter(names, pattern):
            shutil.copytree(github / "artifacts" / name, given["path"], dirs_exist_ok=True)


def cache_restore(github, given):
    for prefix in given["restore-keys"].split():
        for kept in sorted(github.glob(f"caches/{prefix}*"))[-1:]:
            print(f"restored {kept.name}")
            shutil.copytree(kept, os.path.expanduser(given["path"]), symlinks=True)
            return


def cache_save(github, given):
    if os.path.exists(path := os.path.expanduser(given["path"])):
        shutil.copytree(path, github / "caches" / given["key"], symlinks=True)


if __name__ == "__main__":
    name = sys.argv[1]
    inputs = {key: os.environ[f"WITH_{key}"] for key in INPUTS[name].split()}
    run = globals()[name.replace("-", "_").replace("/", "_")]
    run(Path(os.environ["STAND_IN_GITHUB"]), inputs)
