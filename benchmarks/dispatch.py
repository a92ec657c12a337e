"""Many runs of /bin/true, each with its folder, log and durable record."""

from __future__ import annotations

import functools
import statistics
from pathlib import Path
from typing import Callable, Iterator

import peers
from bench import Bench, Figure, ratios

SOURCE_FILES = 200
# It starts a Python for each run, so its time is taken from a few and multiplied.
SUBMITIT_RUNS = 20

Runner = Callable[[Path, int], float]


def add_sources(project: Path) -> None:
    for number in range(SOURCE_FILES):
        path = project / f"src/part{number % 10}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"def f{number}(x):\n    return x + {number}\n" * 100)


def labq(bench: Bench, option: str, has_sources: bool, project: Path, runs: int) -> float:
    if has_sources:
        add_sources(project)
    return bench.sweep(project, runs, option.format(runs), "--", "/bin/true")


def submitit(folder: Path, runs: int) -> float:
    return peers.submitit(folder, SUBMITIT_RUNS) * runs / SUBMITIT_RUNS


def measure(bench: Bench) -> Iterator[Figure]:
    ours: dict[str, tuple[Runner, float]] = {
        "replications": (functools.partial(labq, bench, "-r{}", False), 1.6),
        "configurations": (functools.partial(labq, bench, "-pi=1..{}", False), 1.6),
        f"{SOURCE_FILES} source files": (functools.partial(labq, bench, "-r{}", True), 2.5),
    }
    theirs: dict[str, Runner] = {
        "HyperQueue": peers.hyperqueue,
        "task-spooler": peers.task_spooler,
        "GNU parallel": peers.parallel,
        "submitit": submitit,
    }
    runners = {name: runner for name, (runner, _) in ours.items()} | theirs
    for runs, rounds in ((1000, bench.rounds), (10_000, (bench.rounds + 1) // 2)):
        seconds: dict[str, list[float]] = {name: [] for name in ["xargs", *runners]}
        for _ in range(rounds):
            for name, runner in {"xargs": peers.xargs, **runners}.items():
                seconds[name].append(runner(bench.folder(), runs))
        yield Figure(f"{runs} runs: xargs", seconds["xargs"], "s")
        for name in runners:
            label, most = (f"labq, {name}", ours[name][1]) if name in ours else (name, None)
            to_xargs = ratios(seconds[name], seconds["xargs"])
            yield Figure(f"{runs} runs: {label}", to_xargs, "times xargs", most)
        best = min(theirs, key=lambda name: statistics.median(seconds[name]))
        to_best = ratios(seconds["configurations"], seconds[best])
        yield Figure(f"{runs} runs: labq, configurations", to_best, f"times {best}", most=1)
