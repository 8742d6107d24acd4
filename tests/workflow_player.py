"""Plays a GitHub workflow: each job in its own clone, with only outputs and artifacts between."""

import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from support import REPOSITORY, git

_TOKEN = re.compile(r"'[^']*'|&&|\|\||!=|!|\.[a-zA-Z][\w-]*")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}


def add_first_workflow(project, name):
    """Give a project one of the workflows that the first release's `init` wrote."""
    stored = REPOSITORY / f"tests/golden/data/workflows/{name}.yml"
    return project.write({".github/workflows/wheelkiln.yml": stored.read_bytes()})


class Context(dict):
    """As on GitHub, what is missing is empty."""

    def __missing__(self, _):
        return Context()


def wrap(value):
    if isinstance(value, dict):
        return Context({key: wrap(item) for key, item in value.items()})
    return [wrap(item) for item in value] if isinstance(value, list) else value


def evaluate(expression, names):
    def translate(token):
        return f"[{token[0][1:]!r}]" if token[0][0] == "." else _OPERATORS.get(token[0], token[0])

    functions = {"fromJSON": lambda text: wrap(json.loads(text))}
    functions |= {"always": lambda: True, "cancelled": lambda: False}
    return eval(_TOKEN.sub(translate, expression).strip(), functions | wrap(names))


def fill(value, names):
    if isinstance(value, dict):
        return {key: fill(item, names) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{([^}]*)\}\}", value):
        return evaluate(whole[1], names) or ""
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1], names) or ""), value)


def holds(condition, names, all_is_well):
    expression = (condition or "True").removeprefix("${{").removesuffix("}}")
    asks_itself = "always()" in expression or "cancelled()" in expression
    return (all_is_well or asks_itself) and bool(evaluate(expression, names))


class Player:
    def __init__(self, origin, folder, secrets):
        """`secrets` are by environment."""
        self.origin, self.folder, self.secrets = origin, folder, secrets
        self.caches = []
        self.lost = lambda matrix: False
        self._runs = 0
        (folder / "bin").mkdir(parents=True)
        # wheelkiln is installed already.
        (folder / "bin/pip").symlink_to(shutil.which("true"))

    def play(self, event, payload):
        """Gives each job's result."""
        self._runs += 1
        self.run = self.folder / f"run{self._runs}"
        self.run.mkdir()
        (self.run / "event.json").write_text(json.dumps(payload))
        self.workflow = yaml.safe_load(
            (self.origin / ".github/workflows/wheelkiln.yml").read_text()
        )
        self.github = {"event_name": event, "event": payload, "run_id": self._runs}
        self.github |= {"run_attempt": 1, "token": "the-jobs-own-token"}
        self.runners, needs = [], {}
        for name, job in self.workflow["jobs"].items():
            awaited = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            names = {"github": self.github | {"job": name}, "vars": {}}
            names["needs"] = {other: needs[other] for other in awaited}
            needs[name] = {"result": "skipped", "outputs": {}}
            if holds(job.get("if"), names, all(needs[n]["result"] == "success" for n in awaited)):
                matrix = fill(job.get("strategy", {}).get("matrix"), names) or {"include": [{}]}
                done = [self._job(name, job, names | {"matrix": m}) for m in matrix["include"]]
                result = "success" if all(ok for ok, _ in done) else "failure"
                needs[name] = {"result": result, "outputs": done[0][1]}
        return {name: need["result"] for name, need in needs.items() if need["result"] != "skipped"}

    def _job(self, name, job, names):
        if self.lost(names["matrix"]):
            return False, {}
        home = self.run / f"{name}{len(self.runners)}"
        home.mkdir()
        runner = {"job": name, "label": fill(job["runs-on"], names), "root": home / "clone"}
        runner |= {"matrix": names["matrix"], "output": "", "variables": {}, "home": home}
        self.runners.append(runner)
        # Never `github-hosted`: that step clears a disposable machine's disk.
        names |= {"runner": {"environment": "self-hosted", "temp": str(home)}, "steps": {}}
        names["secrets"] = self.secrets.get(fill(job.get("environment", ""), names), {})
        names["env"] = fill(self.workflow.get("env", {}), names)
        all_is_well = True
        for step in job["steps"]:
            if holds(step.get("if"), names, all_is_well):
                if "uses" in step:
                    self._action(step["uses"].partition("@")[0], fill(step["with"], names), runner)
                else:
                    all_is_well &= self._script(step, names, runner)
        return all_is_well, fill(job.get("outputs", {}), names)

    def _script(self, step, names, runner):
        home, outputs = runner["home"], runner["home"] / "outputs"
        outputs.write_text("")
        runner["variables"] |= (own := names["env"] | fill(step.get("env", {}), names))
        path = [self.folder / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        env = {k: v for k, v in os.environ.items() if k != "TWINE_PASSWORD"} | own
        env |= {"HOME": home, "PATH": os.pathsep.join(map(str, path)), "CI": "true"}
        env |= {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": self.github["event_name"]}
        env |= {"GITHUB_EVENT_PATH": self.run / "event.json", "GITHUB_OUTPUT": outputs}
        env |= {"GITHUB_STEP_SUMMARY": home / "summary.md"}
        done = subprocess.run(
            ["bash", "-ec", step["run"]],
            cwd=runner["root"],
            env=env,
            capture_output=True,
            text=True,
        )
        runner["output"] += done.stdout + done.stderr
        print(f"--- {home.name}\n{done.stdout}{done.stderr}")
        written = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
        names["steps"][step.get("id")] = {"outputs": written}
        return done.returncode == 0

    def _action(self, action, inputs, runner):
        root, artifacts = runner["root"], self.run / "artifacts"
        is_proposed = self.github["event_name"] == "pull_request"
        if action == "actions/checkout":
            git(self.run, "clone", "-q", self.origin, root)
            git(root, "checkout", "-q", "--detach")
            if inputs.get("lfs"):
                git(root, "lfs", "install", "--local")
                git(root, "lfs", "pull")
        elif action == "actions/upload-artifact":
            paths = [path for path in inputs["path"].split() if (root / path).exists()]
            for path in paths:
                below = path if "\n" in inputs["path"] else ""
                shutil.copytree(root / path, artifacts / inputs["name"] / below)
        elif action == "actions/download-artifact":
            for pattern in inputs["pattern"].strip("{}").split(","):
                for name in fnmatch.filter(
                    os.listdir(artifacts) if artifacts.exists() else [], pattern
                ):
                    shutil.copytree(artifacts / name, root / inputs["path"], dirs_exist_ok=True)
        elif action == "actions/cache/save" and (root / inputs["path"]).exists():
            kept = shutil.copytree(root / inputs["path"], self.folder / f"cache{len(self.caches)}")
            self.caches.append((inputs["key"], kept, is_proposed))
        elif action == "actions/cache/restore":
            # GitHub also hides a pull request's caches from others. The keys must do without that.
            prefixes = tuple(inputs["restore-keys"].split())
            for _, kept, runner["read a proposal"] in [
                c for c in self.caches if c[0].startswith(prefixes)
            ][-1:]:
                shutil.copytree(kept, root / inputs["path"])
