"""Times a submission to a test bed host until its run starts, against a bare `ssh`.

Needs root, for the test bed. Both start the same program from its laptop, as a user, over one warm
connection, and both are timed until that program reads the clock.

It then counts the round trips of repeated submissions to a host that is 100 ms away, and
measures the disk space that a sparse file takes once it is downloaded.
"""

from __future__ import annotations

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import rig

MODULES = 200
PROBE = ["date", "+%s.%N"]
FILES = (200, 2000)
SPARSE_GIGABYTES = (1, 10)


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


def download_sparse_file(labq: str, gigabytes: int) -> None:
    """The file is empty, but for one line at its end."""
    start = time.monotonic()
    name = f"{gigabytes}.bin"
    submit(labq, f"-psize={gigabytes}", "--", f"truncate -s {{size}}GB {name}; echo end >> {name}")
    took = time.monotonic() - start
    (saved,) = (path.stat() for path in Path("runs").glob(f"*/*/*/saves/{name}"))
    if saved.st_size != gigabytes * 10**9 + len("end\n"):
        raise SystemExit("the sparse file did not arrive whole")
    print(f"sparse file of {gigabytes} GB: {saved.st_blocks * 512} bytes on disk, {took:.1f} s")


def slow_down(host: str, delay: float) -> Path:
    """Returns the file that counts the round trips to that host."""
    config, count = Path.home() / ".ssh/config", Path.home() / "round-trips"
    line = f"/usr/bin/python3 {Path(__file__).with_name('slow_line.py')} %h %p {delay} {count}"
    config.write_text(f"Host {host}\n  ProxyCommand {line}\n{config.read_text()}")
    return count


def count_round_trips(labq: str, count: Path, files: int) -> None:
    """The project has that many modules, and as many data files that git ignores one by one."""
    os.chdir(tempfile.mkdtemp(dir=Path.home()))
    Path("labq.toml").write_text("[targets.lab]\nhosts = ['lab2']\nmax_full = 100\n")
    Path(".gitignore").write_text("data/*\n!data/.gitkeep\n")
    Path("data").mkdir()
    Path("data/.gitkeep").touch()
    for number in range(files):
        Path(f"module{number}.py").write_text(f"NUMBER = {number}\n")
        Path(f"data/{number}").touch()
    subprocess.run("git init -q 2>/dev/null && git add .", shell=True, check=True)
    reps = itertools.count(1)

    def repeat(what: str) -> None:
        # The last run ends meanwhile, and the line falls silent.
        time.sleep(5)
        before, start = int(count.read_text()), time.monotonic()
        submit(labq, f"-r{next(reps)}", "--detach", "--", "true")
        took, trips = time.monotonic() - start, int(count.read_text()) - before
        print(f"{files} files, {what}: {trips} round trips, {took:.1f} s", flush=True)

    submit(labq, f"-r{next(reps)}", "--", "true")
    repeat("with nothing under way")
    repeat("with a result to download")
    subprocess.run([labq, "wait"], capture_output=True, check=True)
    Path("module7.py").write_text("NUMBER = 'edited'\n")
    repeat("after a one-line edit")
    subprocess.run([labq, "wait"], capture_output=True, check=True)
    record = max(path.stat().st_size for path in Path("runs").glob("*/*/*/run.json"))
    print(f"{files} files: run.json has {record} bytes", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labq", help="the binary [default: a release build of this checkout]")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--delay", type=float, default=0.1, help="seconds for a round trip")
    parser.add_argument("--on-the-bed", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.on_the_bed:
        measure(args.labq, args.rounds)
        for gigabytes in SPARSE_GIGABYTES:
            download_sparse_file(args.labq, gigabytes)
        count = slow_down("lab2", args.delay)
        for files in FILES:
            count_round_trips(args.labq, count, files)
        return
    built = rig.binary(args.labq)
    with rig.bed_with(__file__, TESTBED_SLURM="0") as (bed, script):
        shutil.copy(Path(__file__).with_name("slow_line.py"), f"{bed}/shared")
        labq = shutil.copy(built, f"{bed}/shared/labq")
        options = ["--on-the-bed", f"--labq={labq}", f"--rounds={args.rounds}"]
        options.append(f"--delay={args.delay}")
        user = [rig.TESTBED, "run", bed, "laptop", "alice"]
        subprocess.run([*user, "/usr/bin/python3", script, *options], check=True)


if __name__ == "__main__":
    main()
