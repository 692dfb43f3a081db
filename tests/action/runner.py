"""Runs a composite action's steps as GitHub's runner does, as far as action.yml needs.

An expression or an action that it does not know is an error, never a guess.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import yaml


class Job:
    def __init__(self, action, workspace, temp, caches, environment):
        """`caches` maps the key of each saved cache to its copy, and outlives the job."""
        self.action, self.workspace, self.temp, self.caches = action, workspace, temp, caches
        self.environment = environment | {"RUNNER_OS": "Linux", "RUNNER_ARCH": "X64", "RUNNER_TEMP": str(temp)}
        self.environment["GITHUB_WORKSPACE"] = str(workspace)
        self.values = {"github.action_path": str(action), "runner.temp": str(temp)}
        self.code, self.log, self.ran = 0, "", []

    def run(self, inputs):
        action = yaml.safe_load((self.action / "action.yml").read_text())
        for name, declared in action["inputs"].items():
            self.values[f"inputs.{name}"] = inputs.get(name, declared["default"])
        for step in action["runs"]["steps"]:
            if self.is_due(step.get("if")):
                self.ran.append(step["name"])
                code, outputs = self.shell(step) if "run" in step else (0, self.cache(step))
                self.code = self.code or code
                self.values[f"steps.{step.get('id')}.outcome"] = "failure" if code else "success"
                self.values |= {f"steps.{step.get('id')}.outputs.{name}": text for name, text in outputs.items()}
        return self

    def is_due(self, condition):
        terms = condition.removeprefix("${{ ").removesuffix(" }}").split(" && ") if condition else []
        if self.code and "!cancelled()" not in terms:
            return False
        comparisons = [re.fullmatch(r"(\S+) ([!=])= '(\w+)'", term).groups() for term in terms if term != "!cancelled()"]
        return all((self.values.get(name) == text) == (sign == "=") for name, sign, text in comparisons)

    def expand(self, text):
        return re.sub(r"\$\{\{ (.*?) }}", lambda it: "files" if "hashFiles(" in it[1] else self.values[it[1]], text)

    def shell(self, step):
        assert step["shell"] == "bash"
        files = {name: self.temp / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH")}
        for file in files.values():
            file.write_text("")
        result = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", self.expand(step["run"])],
            cwd=self.workspace / self.expand(step.get("working-directory", ".")),
            env=self.environment | files | {name: self.expand(text) for name, text in step.get("env", {}).items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        self.log += result.stdout
        added = files["GITHUB_PATH"].read_text().splitlines()
        self.environment["PATH"] = os.pathsep.join([*added, self.environment["PATH"]])
        return result.returncode, dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())

    def cache(self, step):
        verb = re.fullmatch(r"actions/cache/(restore|save)@v\d+", step["uses"])[1]
        path, key = Path(self.expand(step["with"]["path"])), self.expand(step["with"]["key"])
        if verb == "save":
            assert key not in self.caches, f"{key} is saved twice"
            self.caches[key] = shutil.copytree(path, self.temp / key, symlinks=True)
            return {}
        if key in self.caches:
            shutil.copytree(self.caches[key], path, symlinks=True)
        return {"cache-hit": "true" if key in self.caches else "", "cache-primary-key": key}
