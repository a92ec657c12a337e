"""Times a submission to a test bed host until its run starts, against a bare `ssh`.

Needs root, for the test bed. Both start the same program from its laptop, as a user, over one warm
connection, and both are timed until that program reads the clock.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import rig

MODULES = 200
PROBE = ["date", "+%s.%N"]


def submit(labq: str, *arguments: str) -> str:
    command = [labq, "run", "--on", "lab", "--name", "a", *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, check=True, text=True).stderr


def measure(labq: str, rounds: int) -> None:
    """Runs on the bed's laptop, whose clock is the host's too."""
    Path("project").mkdir()
    os.chdir("project")
    Path("labq.toml").write_text("[targets.lab]\nhosts = ['lab1']\nmax_full = 100\n")
    for number in range(MODULES):
        Path(f"module{number}.py").write_text(f"NUMBER = {number}\n")
    job = ["--", *PROBE]
    print("first submission:", submit(labq, *job).splitlines()[0])
    Path("module7.py").write_text("NUMBER = 'edited'\n")
    print("after a one-line edit:", submit(labq, "-r2", *job).splitlines()[0])

    (socket,) = Path(f"/tmp/labq-{os.getuid()}").glob("*.ssh")
    bare, ours = [], []
    for rep in range(2, rounds + 2):
        start = time.time()
        ssh = ["ssh", "-S", str(socket), "-oProxyCommand=false", "lab1", *PROBE]
        bare.append(float(subprocess.check_output(ssh)) - start)
        start = time.time()
        submit(labq, f"-r{rep + 1}", *job)
        (log,) = Path("runs/a/param_001").glob(f"*_num{rep}/output.log")
        ours.append(float(log.read_text()) - start)
    ratios = [own / plain for own, plain in zip(ours, bare)]
    print(
        f"ssh: {statistics.median(bare) * 1e3:.0f} ms, labq: {statistics.median(ours) * 1e3:.0f} ms"
    )
    median = statistics.median(ratios)
    print(f"{median:.1f} times ssh (median; {min(ratios):.1f} to {max(ratios):.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labq", help="the binary [default: a release build of this checkout]")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--on-the-bed", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.on_the_bed:
        return measure(args.labq, args.rounds)
    built = rig.binary(args.labq)
    with rig.bed_with(__file__, TESTBED_SLURM="0") as (bed, script):
        labq = shutil.copy(built, f"{bed}/shared/labq")
        options = ["--on-the-bed", f"--labq={labq}", f"--rounds={args.rounds}"]
        user = [rig.TESTBED, "run", bed, "laptop", "alice"]
        subprocess.run([*user, "/usr/bin/python3", script, *options], check=True)


if __name__ == "__main__":
    main()
