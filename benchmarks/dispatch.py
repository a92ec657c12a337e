"""Times many runs of /bin/true through labq, against xargs in the same rounds."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import rig


def timed(command: list[str], folder: Path, stdin: bytes = b"") -> float:
    # The last round's writes must not be flushed on this one's clock.
    os.sync()
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, input=stdin, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_labq(labq: str, project: Path, runs: int, options: list[str]) -> float:
    """From a cold agent to the last result being on disk."""
    project.mkdir()
    seconds = timed([labq, "run", *options, "--", "/bin/true"], project)
    subprocess.run([labq, "agent", "stop"], stderr=subprocess.DEVNULL, check=True)
    finished = len(list(project.glob("runs/*/param_*/*_num*")))
    if finished != runs:
        raise SystemExit(f"labq finished {finished} of {runs} runs")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labq", help="the binary [default: a release build of this checkout]")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--slots", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    labq = rig.binary(args.labq)

    xargs = ["xargs", f"-P{args.slots}", "-n1", "/bin/true"]
    shapes = {"replications": f"-r{args.runs}", "configurations": f"-pi=1..{args.runs}"}
    ratios: dict[str, list[float]] = {shape: [] for shape in shapes}
    # Nothing is deleted between rounds: ext4 is slow to reuse inodes that were just freed.
    with tempfile.TemporaryDirectory(prefix="labq-benchmark-") as name:
        folder = Path(name)
        os.environ["LABQ_HOME"] = str(folder / "home")
        os.environ["LABQ_CONFIG"] = os.devnull
        for round_ in range(1, args.rounds + 1):
            for shape, option in shapes.items():
                theirs = timed(xargs, folder, b"x\n" * args.runs)
                project = folder / f"{shape}{round_}"
                ours = time_labq(labq, project, args.runs, [f"-j{args.slots}", option])
                ratios[shape].append(ours / theirs)
                print(f"round {round_}: xargs {theirs:.3f} s, labq {ours:.3f} s as {shape}")
    for shape, all_ in ratios.items():
        median = statistics.median(all_)
        print(f"as {shape}: {median:.2f} times xargs (median; {min(all_):.2f} to {max(all_):.2f})")


if __name__ == "__main__":
    main()
