"""Gets published crates, and runs their own tests."""
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

WORK = Path(__file__).resolve().parent.parent / "target" / "suites"


def fetch(crate: str, version: str) -> Path:
    """Has cargo download the crate, and copies it to where it can be built."""
    folder = WORK / f"{crate}-{version}"
    if folder.exists():
        return folder
    fetcher = WORK / f"fetch-{crate}"
    fetcher.mkdir(parents=True, exist_ok=True)
    (fetcher / "lib.rs").touch()
    (fetcher / "Cargo.toml").write_text(
        '[package]\nname = "fetch"\nedition = "2024"\n[lib]\npath = "lib.rs"\n[workspace]\n'
        f'[dependencies]\n{crate} = "={version}"\n'
    )
    packages = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=fetcher))["packages"]
    manifest = next(found["manifest_path"] for found in packages if found["name"] == crate)
    partial = shutil.copytree(Path(manifest).parent, fetcher / "partial", dirs_exist_ok=True)
    # Cargo would otherwise take it for a member of gpusan's workspace.
    with (partial / "Cargo.toml").open("a") as file:
        file.write("\n[workspace]\n")
    return partial.rename(folder)


def check(crate: str, version: str, arguments: list[str]) -> list[dict[str, Any]]:
    """Runs `cargo gpusan test` with these arguments on the CPU, and gives its report's tests."""
    folder, report = fetch(crate, version), WORK / f"{crate}-{version}.json"
    report.unlink(missing_ok=True)
    command = ["cargo", "gpusan", "test", "--backend=cpu", f"--report={report}", *arguments]
    subprocess.run(command, cwd=folder, stdout=sys.stderr, check=False)
    if not report.exists():
        sys.exit("the tests did not run")
    return json.loads(report.read_text())["tests"]
