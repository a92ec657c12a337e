"""From submitting one run until its program reads the clock."""

from __future__ import annotations

import os
import statistics
import time
from pathlib import Path
from typing import Iterator

import peers
from bench import Bench, Figure, ratios

PROBE = ["/bin/sh", "-c", 'exec date +%s%N > "$0"']
WARM_STARTS = 5
# Seconds, so that each start finds its runner at rest.
PAUSE = 0.2


def delay(began: int, mark: Path) -> float:
    return (int(mark.read_text()) - began) / 1e9


def labq_delays(bench: Bench) -> list[float]:
    """The first is with no agent, in a project that labq has not seen."""
    project, marks, delays = bench.folder(), bench.folder(), []
    os.sync()
    for number in range(1 + WARM_STARTS):
        mark, began = marks / f"mark{number}", time.time_ns()
        bench.call(project, "run", "--", *PROBE, str(mark))
        time.sleep(PAUSE)
        delays.append(delay(began, mark))
    bench.stop_agent()
    return delays


def measure(bench: Bench) -> Iterator[Figure]:
    rounds = [
        (labq_delays(bench), peers.ask_hyperqueue(bench.folder(), "latency"))
        for _ in range(3 * bench.rounds)
    ]
    for state, part in (("warm", slice(1, None)), ("cold", slice(1))):
        ours, theirs = ([1e3 * statistics.median(r[n][part]) for r in rounds] for n in (0, 1))
        yield Figure(f"start, {state}: labq", ours, "ms")
        yield Figure(f"start, {state}: HyperQueue", theirs, "ms")
        yield Figure(f"start, {state}", ratios(ours, theirs), "times HyperQueue", most=1)
