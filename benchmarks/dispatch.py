"""Times many runs of /bin/true through labq, against xargs in the same rounds."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def timed(command: list[str], folder: Path, stdin: bytes = b"") -> float:
    # The last round's writes must not be flushed on this one's clock.
    os.sync()
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, input=stdin, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_labq(labq: str, project: Path, runs: int, slots: int) -> float:
    """From a cold agent to the last result being on disk."""
    project.mkdir()
    seconds = timed([labq, "run", "-j", str(slots), "-r", str(runs), "--", "/bin/true"], project)
    subprocess.run([labq, "agent", "stop"], stderr=subprocess.DEVNULL, check=True)
    finished = len(list(project.glob("runs/*/param_001/*_num*")))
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
    if args.labq is None:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=CHECKOUT, check=True)
    labq = os.path.abspath(args.labq or CHECKOUT / "target/release/labq")

    ratios = []
    # Nothing is deleted between rounds: ext4 is slow to reuse inodes that were just freed.
    with tempfile.TemporaryDirectory(prefix="labq-benchmark-") as name:
        folder = Path(name)
        os.environ["LABQ_HOME"] = str(folder / "home")
        os.environ["LABQ_CONFIG"] = os.devnull
        for round_ in range(1, args.rounds + 1):
            xargs = timed(
                ["xargs", f"-P{args.slots}", "-n1", "/bin/true"], folder, b"x\n" * args.runs
            )
            ours = time_labq(labq, folder / f"project{round_}", args.runs, args.slots)
            ratios.append(ours / xargs)
            print(f"round {round_}: xargs {xargs:.3f} s, labq {ours:.3f} s, ratio {ratios[-1]:.2f}")
    print(f"median ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
