"""action.yml. `.ci/run` runs this, with PyYAML, actionlint and shellcheck in reach."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import yaml
from runner import Job

ROOT = Path(__file__).resolve().parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())

# Has `cargo install` take the checkout's debug build, where users get an optimised one.
CARGO = """#!/bin/sh
[ "$1" = install ] && exec "$REAL_CARGO" "$@" --debug --target-dir "$CHECKOUT/target"
exec "$REAL_CARGO" "$@"
"""


def folder(case):
    return Path(case.enterClassContext(tempfile.TemporaryDirectory()))


class Steps(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.caches, tools = {}, folder(cls)
        (tools / "cargo").write_text(CARGO)
        (tools / "cargo").chmod(0o755)
        # Each job has an empty cache folder, so name the compiler to spare it a download.
        command = ROOT / "target/debug/cargo-gpusan"
        nvcc = re.search(r"^nvcc .*? at (.*)$", subprocess.check_output([command, "doctor"], text=True), re.M)[1]
        cls.environment = {name: text for name, text in os.environ.items() if not name.startswith("GITHUB_")} | {
            "PATH": f"{tools}:{os.environ['PATH']}",
            "REAL_CARGO": shutil.which("cargo"),
            "CHECKOUT": str(ROOT),
            "CUDA_HOME": str(Path(nvcc).parents[1]),
            "CARGO_TARGET_DIR": str(ROOT / "target/projects"),
            "GITHUB_ACTIONS": "true",
            "GPUSAN_BACKEND": "cpu",
        }
        cls.first = cls.job({"working-directory": "examples/scale"})

    @classmethod
    def job(cls, inputs, workspace=ROOT):
        """Runs on a new machine, which has only the saved caches."""
        environment = cls.environment | {"XDG_CACHE_HOME": str(folder(cls))}
        return Job(ROOT, workspace, folder(cls), cls.caches, environment).run(inputs)

    def test_a_finding_fails_the_job_at_its_line_and_the_caches_are_still_saved(self):
        self.assertEqual(self.first.code, 101, self.first.log)
        self.assertRegex(self.first.log, r"::error .*file=examples/scale/kernels/scale\.cu,line=4")
        self.assertEqual(self.first.ran, [step["name"] for step in ACTION["runs"]["steps"]])

    def test_the_next_job_builds_nothing(self):
        job = self.job({"args": "test\n--manifest-path 'examples/scale/Cargo.toml' fixed"})
        self.assertEqual(job.code, 0, job.log)
        self.assertIn("1 passed", job.log)
        self.assertEqual([name for name in job.ran if name.startswith(("Build", "Save"))], [])

    def test_inputs_stay_text(self):
        workspace, inner = folder(self), "$(touch a) 'b"
        (workspace / inner).mkdir()
        words = ["$(touch c)", "`touch d`", "; touch e", "$HOME", "*", "~", "", "é > f"]
        args = "exec -- python3 -c 'import json, sys; print(json.dumps(sys.argv[1:]))' $HOME;x "
        job = self.job({"args": args + " ".join(f'"{word}"' for word in words), "working-directory": inner}, workspace)
        self.assertIn(json.dumps(["$HOME;x", *words]), job.log)
        self.assertEqual([path.name for path in workspace.rglob("*")], [inner])

    def test_args_that_would_check_nothing_fail_the_job(self):
        for args, message in [(" \n", "are empty"), ("test 'fixed", "not closed")]:
            job = self.job({"args": args})
            self.assertEqual(job.code, 2, job.log)
            self.assertIn(message, job.log)


class Lint(unittest.TestCase):
    def test_actionlint_accepts_the_steps_and_the_manuals_job(self):
        """actionlint reads only workflows, so the steps are made into one."""
        project = folder(self)
        workflows = project / ".github/workflows"
        workflows.mkdir(parents=True)
        (project / ".git").mkdir()
        shutil.copy(ROOT / "action.yml", project)
        inputs = {name: {"type": "string", **declared} for name, declared in ACTION["inputs"].items()}
        steps = {
            "on": {"workflow_call": {"inputs": inputs}},
            "jobs": {"action": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}},
        }
        (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
        manual = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/reports.md").read_text(), re.S)[1]
        self.assertIn("OWNER/gpusan@COMMIT", manual)
        (workflows / "manual.yml").write_text(manual.replace("OWNER/gpusan@COMMIT", "./"))
        self.assertIsNotNone(shutil.which("shellcheck"), "without it, actionlint skips the scripts")
        result = subprocess.run(["actionlint"], cwd=project, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_no_expression_is_pasted_into_a_script(self):
        for step in ACTION["runs"]["steps"]:
            self.assertNotIn("${{", step.get("run", ""), step["name"])
