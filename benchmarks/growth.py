"""What grows with a project's age: many runs, many submissions, long curves and long logs."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Iterator

from bench import Bench, Figure, ratios, timed

RUNS = 10_000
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


def with_configurations(bench: Bench, count: int) -> Path:
    project = bench.folder()
    bench.sweep(project, count, "--name=a", f"-pi=1..{count}", "--", "/bin/true", "{i}")
    return project


def many_runs(bench: Bench) -> Iterator[Figure]:
    logs = []
    for runs in (RUNS, 10 * RUNS):
        project = with_configurations(bench, runs)
        for words in (["status"], ["status", "--json"]):
            peak = megabytes(bench, project, *words)
            yield Figure(f"{runs} runs: {' '.join(words)}", [peak], "MB", 150)
        status = seconds(bench, project, "status")
        logs.append(seconds(bench, project, "logs", "a.7.0"))
        yield Figure(f"{runs} runs: logs of one", ratios(logs[-1], status), "times status", 0.25)
    yield Figure("ten times the runs: logs of one", ratios(logs[1], logs[0]), "times as long", 2)


def many_submissions(bench: Bench) -> Iterator[Figure]:
    project = bench.folder()
    for number in range(1, SUBMISSIONS + 1):
        bench.call(project, "run", "--name=a", f"-pi={number}", "--", "/bin/true", "{i}")
    bench.stop_agent()
    at_once = with_configurations(bench, SUBMISSIONS)
    slowdown = ratios(seconds(bench, project, "status"), seconds(bench, at_once, "status"))
    yield Figure(f"{SUBMISSIONS} submissions: status", slowdown, "times that of one", 2)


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
