"""What grows with a project's age: many runs, many submissions, long curves and long logs."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path
from typing import ContextManager, Iterator
from unittest import mock

from bench import Bench, Figure, ratios, timed

RUNS = 10_000
REPS = 10
SUBMISSIONS = 300
STEPS = 30_000
LOG_MEGABYTES = 50


def megabytes(bench: Bench, project: Path, *words: str) -> float:
    """The most memory that a command has held."""
    command = ["/usr/bin/time", "-f", "%M", bench.labq, *words]
    result = subprocess.run(
        command, cwd=project, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
    )
    return int(result.stderr.split()[-1]) / 1000


def seconds(bench: Bench, project: Path, *words: str) -> list[float]:
    return [timed([bench.labq, *words], project) for _ in range(bench.rounds)]


def warm_seconds(bench: Bench, project: Path, *words: str) -> list[float]:
    """The first call fills labq's cache."""
    bench.call(project, *words)
    return seconds(bench, project, *words)


def finished(bench: Bench, runs: int, reps: int = 1) -> Path:
    project = bench.folder()
    grid = [f"-pi=1..{runs // reps}", f"-r{reps}"]
    bench.sweep(project, runs, "--name=a", *grid, "--", "/bin/true", "{i}")
    return project


def memory(bench: Bench, project: Path, name: str) -> Iterator[Figure]:
    for words in (["status"], ["status", "--json"]):
        yield Figure(f"{name}: {' '.join(words)}", [megabytes(bench, project, *words)], "MB", 150)


def cancelling(bench: Bench, runs: int) -> tuple[list[float], list[float]]:
    """The times of `status`, and of cancelling one run, while all runs but one are queued."""
    project = bench.folder()
    grid = [f"-pi=1..{runs}", "-j1", "--detach"]
    bench.call(project, "run", "--name=a", *grid, "--", "sleep", "1000.{i}")
    status = seconds(bench, project, "status")
    bench.call(project, "cancel", f"a.{runs}.0")
    names = [f"a.{runs // 2 + number}.0" for number in range(bench.rounds)]
    cancel = [timed([bench.labq, "cancel", name], project) for name in names]
    bench.call(project, "cancel", "--all")
    bench.stop_agent()
    return status, cancel


def many_runs(bench: Bench) -> Iterator[Figure]:
    took: dict[str, list[list[float]]] = {"logs": [], "why": [], "cancel": []}
    for runs in (RUNS, 10 * RUNS):
        yield from memory(bench, finished(bench, runs, REPS), f"{runs} runs, {REPS} of a kind")
        project = finished(bench, runs)
        yield from memory(bench, project, f"{runs} configurations")
        one = f"a.{runs // 2}.0"
        status = seconds(bench, project, "status")
        first = timed([bench.labq, "logs", one], project)
        yield Figure(
            f"{runs} runs: first logs of one", ratios([first], status), "times status", 0.25
        )
        pairs = {verb: (status, seconds(bench, project, verb, one)) for verb in ("logs", "why")}
        pairs["cancel"] = cancelling(bench, runs)
        for verb, (whole, own) in pairs.items():
            took[verb].append(own)
            yield Figure(f"{runs} runs: {verb} of one", ratios(own, whole), "times status", 0.25)
    for verb, (usual, tenfold) in took.items():
        yield Figure(
            f"ten times the runs: {verb} of one", ratios(tenfold, usual), "times as long", 2
        )


def without_python(bench: Bench) -> ContextManager[object]:
    """Each submission would start Python to list its packages, which adds up to many minutes."""
    programs = bench.folder()
    (programs / "sh").symlink_to("/bin/sh")
    return mock.patch.dict(os.environ, PATH=str(programs))


def many_submissions(bench: Bench) -> Iterator[Figure]:
    project, made = bench.folder(), 0
    for count in (SUBMISSIONS, 10 * SUBMISSIONS):
        with without_python(bench):
            for number in range(made + 1, count + 1):
                bench.call(project, "run", "--name=a", f"-pi={number}", "--", "/bin/true", "{i}")
            bench.stop_agent()
            at_once, made = finished(bench, count), count
        # labq remembers nothing of files that have only just changed.
        time.sleep(3)
        many, one = (warm_seconds(bench, it, "status") for it in (project, at_once))
        yield Figure(f"{count} submissions: status", ratios(many, one), "times that of one", 2)


def falling_steps(bench: Bench) -> Iterator[Figure]:
    took = []
    for steps in (STEPS, 10 * STEPS):
        project = bench.folder()
        lines = f'seq -f \'{{"step": %.0f, "loss": 1}}\' {steps} -1 1 > $LABQ_METRICS'
        bench.sweep(project, 1, "--", lines)
        took.append(seconds(bench, project, "results", "--best"))
    yield Figure("ten times the falling steps", ratios(took[1], took[0]), "times as long", 12)


def long_logs(bench: Bench) -> Iterator[Figure]:
    for size in (LOG_MEGABYTES, 10 * LOG_MEGABYTES):
        project = bench.folder()
        bench.sweep(project, 1, "--", f"yes 'loss 0.5' | head -c {size}MB")
        yield Figure(
            f"logs --json of {size} MB", [megabytes(bench, project, "logs", "--json")], "MB"
        )


def measure(bench: Bench) -> Iterator[Figure]:
    for part in (falling_steps, long_logs, many_submissions, many_runs):
        yield from part(bench)
