#!/usr/bin/env python3
"""Builds the program in benchmarks/, and beside it the library that its CUB workloads load.

Prints the program's path. To run it on another machine, copy both files.
"""

import argparse
import json
import subprocess
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "benchmarks"
SETS = ["simple", "realistic", "all"]


def choose(workload_set: str) -> list[str]:
    """The program's arguments for a set. The default needs none, so other programs need not know the flag."""
    return [] if workload_set == "simple" else ["--set", workload_set]


def build(gpusan: str, workload_set: str, package: Path = PACKAGE, profile: str = "release") -> Path:
    """Gives the program. `gpusan` is the command, which finds nvcc if the set needs it."""
    cargo = ["cargo", "build", "--locked", f"--profile={profile}", "--message-format=json-render-diagnostics"]
    messages = subprocess.check_output([*cargo, f"--manifest-path={package / 'Cargo.toml'}"], text=True)
    program = next(Path(path) for line in messages.splitlines() if (path := json.loads(line).get("executable")))
    if workload_set != "simple":
        source, library = package / "kernels/realistic/cub.cu", program.with_name("libworkloads_cub.so")
        if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
            flags = ["-O2", "-arch=compute_80", "-shared", "-Xcompiler=-fPIC", "-cudart=shared"]
            subprocess.run([gpusan, "nvcc", *flags, source, "-o", library], check=True)
    return program


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpusan", default="cargo-gpusan", help="the command")
    parser.add_argument("--profile", default="release", help="cargo's profile")
    options = parser.parse_args()
    print(build(options.gpusan, "all", profile=options.profile))
