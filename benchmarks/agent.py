"""What the agent takes while it waits, by the kernel's own counts."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Iterator

from bench import SLOTS, Bench, Figure

QUEUED = 100_000
WATCHED_SECONDS = 10


def count(pid: int, name: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name + ":"))


def watch(bench: Bench, label: str, most_megabytes: int, most_wakes: int | None) -> list[Figure]:
    pid = bench.json(bench.root, "agent", "status")["pid"]
    time.sleep(1)
    before = count(pid, "voluntary_ctxt_switches")
    time.sleep(WATCHED_SECONDS)
    wakes = count(pid, "voluntary_ctxt_switches") - before
    return [
        Figure(f"agent, {label}", [count(pid, "VmHWM") * 1024 / 1e6], "MB at most", most_megabytes),
        Figure(f"agent, {label}", [count(pid, "RssAnon") * 1024 / 1e6], "MB that are not code"),
        Figure(f"agent, {label}", [wakes], f"wake-ups in {WATCHED_SECONDS} s", most_wakes),
    ]


def measure(bench: Bench) -> Iterator[Figure]:
    project = bench.folder()
    bench.call(project, "run", "--", "/bin/true")
    yield from watch(bench, "idle", 10, 0)
    bench.call(project, "run", "-d", f"-j{SLOTS}", f"-pi=1..{QUEUED}", "--", "sleep", "600")
    try:
        yield from watch(bench, f"{QUEUED} runs queued", 48, None)
    finally:
        bench.call(project, "cancel", "--all")
        bench.stop_agent()
