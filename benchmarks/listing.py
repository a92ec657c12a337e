"""Looking at many finished runs: `status --json`, and a `run` with nothing to do."""

from __future__ import annotations

from typing import Iterator

from bench import Bench, Figure, ratios, timed

# Configurations and replications of 10,000 runs. The first also grows tenfold.
SHAPES = [(1000, 10), (10_000, 1)]


def looks(bench: Bench, configurations: int, reps: int) -> dict[str, list[float]]:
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
    rounds = [
        {name: timed(command, project) for name, command in commands.items()}
        for _ in range(3 * bench.rounds)
    ]
    return {name: [1e3 * one[name] for one in rounds] for name in commands}


def measure(bench: Bench) -> Iterator[Figure]:
    all_ = [looks(bench, configurations, reps) for configurations, reps in SHAPES]
    for (configurations, reps), small in zip(SHAPES, all_):
        shape = f"{configurations} x {reps} finished runs"
        yield Figure(f"{shape}: find", small["find"], "ms")
        for verb in ("status", "run"):
            yield Figure(f"{shape}: {verb}", ratios(small[verb], small["find"]), "times find", 1)
    large = looks(bench, 10 * SHAPES[0][0], SHAPES[0][1])
    for verb, most in (("find", None), ("status", 12), ("run", 12)):
        growth = ratios(large[verb], all_[0][verb])
        yield Figure(f"ten times the runs: {verb}", growth, "times as long", most)
