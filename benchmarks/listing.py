"""Looking at many finished runs: `status --json`, and a `run` with nothing to do."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from bench import Bench, Figure, ratios, timed

# Configurations and replications of 10,000 runs.
SHAPES = [(1000, 10), (10_000, 1)]
# The first of them, with ten times the configurations.
GROWN = (10_000, 10)


def looks(bench: Bench, configurations: int, reps: int) -> dict[str, Callable[[], float]]:
    project = bench.folder()
    sweep = [f"-pi=1..{configurations}", f"-r{reps}", "--", "/bin/true", "{i}"]
    bench.sweep(project, configurations * reps, *sweep)
    if len(bench.json(project, "status")["runs"]) != configurations * reps:
        raise SystemExit("status does not list all runs")
    commands = {
        "find": ["find", "runs", "-type", "f"],
        "status": [bench.labq, "status", "--json"],
        "run": [bench.labq, "run", *sweep],
    }
    return {verb: partial(timed, command, project) for verb, command in commands.items()}


def measure(bench: Bench) -> Iterator[Figure]:
    timers = {
        (shape, verb): timer
        for shape in (*SHAPES, GROWN)
        for verb, timer in looks(bench, *shape).items()
    }
    rounds = [{key: timer() for key, timer in timers.items()} for _ in range(3 * bench.rounds)]
    took = {key: [1e3 * one[key] for one in rounds] for key in timers}
    for shape in SHAPES:
        name, find = f"{shape[0]} x {shape[1]} finished runs", took[shape, "find"]
        yield Figure(f"{name}: find", find, "ms")
        for verb in ("status", "run"):
            yield Figure(f"{name}: {verb}", ratios(took[shape, verb], find), "times find", 1)
    for verb, most in (("find", None), ("status", 12), ("run", 12)):
        growth = ratios(took[GROWN, verb], took[SHAPES[0], verb])
        yield Figure(f"ten times the runs: {verb}", growth, "times as long", most)
