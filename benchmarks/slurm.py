"""Times short runs through the test bed's Slurm: labq, a plain `sbatch --array`, and submitit.

Needs root, for the test bed. All three run /bin/true from its login node, as a user, until every
run's output is there. Each tool is compared with an array of as many runs.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, Callable

import rig

COMMANDS = ["sbatch", "squeue", "sacct", "scancel", "sinfo", "scontrol", "sacctmgr"]
MAX_ARRAY = 1000


def with_labq(runs: int) -> None:
    Path("labq.toml").write_text("[targets.c]\nslurm = 'local'\n")
    command = ["labq", "run", "--on", "c", "--name", "a", "-r", str(runs), "--time", "1m"]
    subprocess.run([*command, "--", "/bin/true"], stderr=subprocess.DEVNULL, check=True)
    assert len(list(Path("runs/a").glob("*/*/output.log"))) == runs


def with_array(runs: int) -> None:
    sizes = [min(MAX_ARRAY, runs - first) for first in range(0, runs, MAX_ARRAY)]
    for size in sizes:
        options = ["--quiet", "--time=1", f"--array=1-{size}"]
        subprocess.run(["sbatch", *options, "--wrap=/bin/true"], check=True)
    # By its files, which costs no call and adds no delay.
    while len(os.listdir()) < runs:
        time.sleep(0.1)


def with_submitit(runs: int) -> None:
    package: Any = __import__("submitit")
    executor = package.SlurmExecutor(folder="submitit")
    executor.update_parameters(time=5, array_parallelism=MAX_ARRAY, signal_delay_s=60)
    jobs = executor.map_array(subprocess.call, [["/bin/true"]] * runs)
    # As for the array, since its own waiting looks only once a second.
    while not all(job.paths.result_pickle.exists() for job in jobs):
        time.sleep(0.1)


def count_calls() -> Path:
    """Puts a script in front of each of Slurm's commands. Jobs inherit that."""
    folder, calls = Path("counted").resolve(), Path("calls").resolve()
    folder.mkdir()
    for name in COMMANDS:
        script = f'#!/bin/sh\necho {name} >> {calls}\nexec /usr/bin/{name} "$@"\n'
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
    return calls


def measure(runs: int, submitit_runs: int) -> None:
    calls, home = count_calls(), Path.cwd()
    peers: list[tuple[str, Callable[[int], None], int]] = [
        ("sbatch --array", with_array, runs),
        ("labq", with_labq, runs),
        ("sbatch --array", with_array, submitit_runs),
        ("submitit", with_submitit, submitit_runs),
    ]
    # labq and sbatch have no import to pay for either.
    __import__("submitit")
    baseline = 0.0
    for name, work, number in peers:
        os.chdir(tempfile.mkdtemp(dir=home))
        calls.write_text("")
        start = time.monotonic()
        work(number)
        took = time.monotonic() - start
        while subprocess.run(["/usr/bin/squeue", "-h"], capture_output=True, check=True).stdout:
            time.sleep(0.5)
        if work is with_array:
            baseline = took
        made = Counter(calls.read_text().split())
        print(
            f"{name}: {number} runs in {took:.1f} s, {took / baseline:.2f} times the "
            f"array's time; {sum(made.values())} calls {dict(made)}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labq", help="the binary [default: a release build of this checkout]")
    parser.add_argument("--runs", type=int, default=2500)
    parser.add_argument("--submitit-runs", type=int, default=250)
    parser.add_argument("--on-the-bed", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.on_the_bed:
        return measure(args.runs, args.submitit_runs)
    labq = rig.binary(args.labq)
    with rig.bed_with(__file__) as (bed, script):
        tools = f"{bed}/shared/venv/bin"
        subprocess.run(["/usr/bin/python3", "-m", "venv", f"{bed}/shared/venv"], check=True)
        subprocess.run([f"{tools}/pip", "install", "--quiet", "submitit==1.5.4"], check=True)
        shutil.copy(labq, f"{tools}/labq")
        user = [rig.TESTBED, "run", bed, "login", "alice", "env", f"PATH={tools}:/usr/bin:/bin"]
        sizes = [f"--runs={args.runs}", f"--submitit-runs={args.submitit_runs}"]
        subprocess.run([*user, "python", script, "--on-the-bed", *sizes], check=True)


if __name__ == "__main__":
    main()
