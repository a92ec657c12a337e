"""Ludwig jobs that import NumPy and pandas, return a Series and leave a file open."""

from __future__ import annotations

import os
import sys
from typing import Iterator

from bench import Bench, Figure, ratios

JOBS = 200
PARAMS = f"param2default = {{'n': 0}}\nparam2requests = {{'n': list(range({JOBS}))}}\n"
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


def sweep(bench: Bench, *options: str) -> float:
    project = bench.folder()
    package = project / project.name
    package.mkdir()
    for name, text in {"__init__.py": "", "params.py": PARAMS, "job.py": JOB}.items():
        (package / name).write_text(text)
    os.environ["LABQ_PYTHON"] = sys.executable
    seconds = bench.sweep(project, JOBS, *options)
    if len({float(notes.read_text()) for notes in project.glob("runs/**/notes.txt")}) != JOBS:
        raise SystemExit("runs drew the same random numbers")
    return seconds


def measure(bench: Bench) -> Iterator[Figure]:
    rounds = range((bench.rounds + 1) // 2)
    fresh, forked = zip(*((sweep(bench), sweep(bench, "--preload=numpy,pandas")) for _ in rounds))
    yield Figure(f"{JOBS} Ludwig jobs, fresh", fresh, "s")
    yield Figure(f"{JOBS} Ludwig jobs, preloaded", ratios(fresh, forked), "times as fast", least=10)
