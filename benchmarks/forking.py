"""Ludwig jobs that import NumPy and pandas, return a Series and leave a file open."""

from __future__ import annotations

import os
import sys
from typing import Iterator

from bench import Bench, Figure, ratios

JOBS = 200
JOB = """
import atexit
import numpy, pandas

notes = open("notes.txt", "w")
atexit.register(print, "finished")

def main(param2val):
    value = numpy.random.random()
    notes.write(repr(value))
    return [pandas.Series([value], name="value")]
"""


def sweep(bench: Bench, jobs: int, *options: str) -> float:
    params = f"param2default = {{'n': 0}}\nparam2requests = {{'n': list(range({jobs}))}}\n"
    project = bench.folder()
    package = project / project.name
    package.mkdir()
    for name, text in {"__init__.py": "", "params.py": params, "job.py": JOB}.items():
        (package / name).write_text(text)
    os.environ["LABQ_PYTHON"] = sys.executable
    seconds = bench.sweep(project, jobs, *options)
    if len({float(notes.read_text()) for notes in project.glob("runs/**/notes.txt")}) != jobs:
        raise SystemExit("runs drew the same random numbers")
    return seconds


def measure(bench: Bench) -> Iterator[Figure]:
    # Fresh interpreters take many minutes for the larger size, so that has one round.
    for jobs, rounds in ((JOBS, (bench.rounds + 1) // 2), (10 * JOBS, 1)):
        fresh, forked = [], []
        for _ in range(rounds):
            fresh.append(sweep(bench, jobs))
            forked.append(sweep(bench, jobs, "--preload=numpy,pandas"))
        yield Figure(f"{jobs} Ludwig jobs, fresh", fresh, "s")
        gain = ratios(fresh, forked)
        yield Figure(f"{jobs} Ludwig jobs, preloaded", gain, "times as fast", least=10)
