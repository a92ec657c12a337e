"""Counts the inodes that finished and downloaded runs leave on the test bed's cluster.

Needs root, for the test bed. Each sweep has a project of its own, and a configuration for each run.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import rig

SIZES = (200, 2000)
DESCRIPTION = """
targets.c.slurm = "local"
jobs.b = { command = "cat {from}/saved > saved", time = "1m", from = "a" }
[jobs.a]
command = "echo {x} > saved"
time = "1m"
"""


def count(folder: Path) -> int:
    return sum(len(folders) + len(files) for _, folders, files in os.walk(folder))


def measure(labq: str, runs: int, is_pipeline: bool) -> None:
    """Runs on the bed's login node."""
    project = Path(tempfile.mkdtemp(dir=Path.home()))
    jobs = ["a", "b"] if is_pipeline else ["a"]
    grid = f"grid.x = {list(range(runs // len(jobs)))}"
    (project / "labq.toml").write_text(DESCRIPTION + grid)
    subprocess.run([labq, "run", "--on", "c", *jobs], cwd=project, capture_output=True, check=True)
    assert len(list(project.glob("runs/*/*/*/saves/saved"))) == runs
    (store,) = Path.home().glob(f".local/state/labq/projects/*/*/{project.name}")
    at_once = count(store)
    while subprocess.check_output(["squeue", "-h"]):
        time.sleep(0.5)
    subprocess.run([labq, "gc"], cwd=project, capture_output=True, check=True)
    what = f"{runs} runs{' in a pipeline' if is_pipeline else ''}"
    print(f"{what}: {at_once} inodes as `labq run` ends, {count(store)} after `gc`", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labq", help="the binary [default: a release build of this checkout]")
    parser.add_argument("--on-the-bed", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.on_the_bed:
        for is_pipeline in (False, True):
            for runs in SIZES:
                measure(args.labq, runs, is_pipeline)
        return
    built = rig.binary(args.labq)
    with rig.bed_with(__file__, TESTBED_ACCT="0") as (bed, script):
        labq = shutil.copy(built, f"{bed}/shared/labq")
        user = [rig.TESTBED, "run", bed, "login", "alice", "/usr/bin/python3"]
        subprocess.run([*user, script, "--on-the-bed", f"--labq={labq}"], check=True)


if __name__ == "__main__":
    main()
