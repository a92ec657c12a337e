"""Python jobs that import NumPy and pandas, forked and fresh."""

from __future__ import annotations

import sys
from typing import Iterator

from bench import Bench, Figure, ratios

JOBS = 200
PROGRAM = "import numpy, pandas\nprint(pandas.Series(numpy.random.random(100)).mean())\n"


def sweep(bench: Bench, *options: str) -> float:
    project = bench.folder()
    (project / "job.py").write_text(PROGRAM)
    seconds = bench.sweep(project, JOBS, f"-r{JOBS}", *options, "--", sys.executable, "job.py")
    if len({float(log.read_text()) for log in project.glob("runs/*/*/*/output.log")}) != JOBS:
        raise SystemExit("runs drew the same random numbers")
    return seconds


def measure(bench: Bench) -> Iterator[Figure]:
    rounds = range((bench.rounds + 1) // 2)
    fresh, forked = zip(*((sweep(bench), sweep(bench, "--preload=numpy,pandas")) for _ in rounds))
    yield Figure(f"{JOBS} Python jobs, fresh", fresh, "s")
    yield Figure(f"{JOBS} Python jobs, preloaded", ratios(fresh, forked), "times as fast", least=10)
