"""What knowing a result's data costs: `status` on many files, and submitting with large ones."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path
from typing import Iterator

from bench import Bench, Figure, ratios, timed

MANY_FILES = 200_000
LARGE_FILES = 100
GB = 10**9
JOB = 'data.scans.path = "scans"\njobs.a.command = "/bin/true {data.scans}"\n'


def project_with_job(bench: Bench) -> Path:
    project = bench.folder()
    (project / "labq.toml").write_text(JOB)
    (project / "scans").mkdir()
    return project


def until_hashed(project: Path) -> None:
    while not any(project.glob(".labq/fingerprints/data/*.content")):
        time.sleep(0.1)


def status_on_many_files(bench: Bench) -> Iterator[Figure]:
    project = project_with_job(bench)
    for number in range(MANY_FILES):
        folder = project / f"scans/{number // 1000}"
        folder.mkdir(exist_ok=True)
        (folder / f"{number}.nii").write_text(str(number))
    bench.sweep(project, 1)
    until_hashed(project)
    for state, stale in (("unchanged", None), ("one of them changed", "data")):
        if stale:
            (project / "scans/0/0.nii").write_text("other labels")
        if [run["stale"] for run in bench.json(project, "status")["runs"]] != [stale]:
            raise SystemExit(f"status is wrong about data that is {state}")
        find, status = [], []
        for _ in range(3 * bench.rounds):
            find.append(timed(["find", "scans", "-printf", "%s %C@\n"], project))
            status.append(timed([bench.labq, "status", "--json"], project))
        name = f"{MANY_FILES} data files, {state}"
        yield Figure(f"{name}: find", find, "s")
        yield Figure(f"{name}: status", ratios(status, find), "times find", most=2)


def submit_with_large_files(bench: Bench) -> Iterator[Figure]:
    """The files are sparse, so reading them costs the hashing alone."""
    small: list[float] = []
    large: list[float] = []
    for _ in range(bench.rounds):
        for seconds, size in ((small, 1), (large, GB)):
            project = project_with_job(bench)
            for number in range(LARGE_FILES):
                (project / f"scans/{number}").touch()
                os.truncate(project / f"scans/{number}", size)
            seconds.append(bench.sweep(project, 1))
            # This ends the hashing that goes on in the background.
            shutil.rmtree(project / "scans")
            time.sleep(2)
    name = f"a first run with {LARGE_FILES} GB of data"
    yield Figure(name, [1e3 * one for one in large], "ms")
    yield Figure(name, ratios(large, small), f"times one with {LARGE_FILES} bytes", most=2)


def measure(bench: Bench) -> Iterator[Figure]:
    yield from status_on_many_files(bench)
    yield from submit_with_large_files(bench)
