"""A scratch folder with a labq of its own, and the figures that come from it."""

from __future__ import annotations

import getpass
import itertools
import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

SLOTS = 2


@dataclass
class Figure:
    """With `most` or `least`, its median has an aim."""

    name: str
    samples: Sequence[float]
    unit: str
    most: float | None = None
    least: float | None = None

    def is_missed(self) -> bool:
        median = statistics.median(self.samples)
        is_over = self.most is not None and median > self.most
        return is_over or (self.least is not None and median < self.least)

    def __str__(self) -> str:
        middle, low, high = (pick(self.samples) for pick in (statistics.median, min, max))
        line = f"{self.name}: {middle:.3g} {self.unit}"
        line += f" ({low:.3g} to {high:.3g})" if len(self.samples) > 1 else ""
        for word, aim in (("most", self.most), ("least", self.least)):
            if aim is not None:
                line += f"; {'MISSES' if self.is_missed() else 'meets'} at {word} {aim:g}"
        return line


def ratios(these: Sequence[float], those: Sequence[float]) -> list[float]:
    """Round by round, so that what slows the machine down slows both."""
    return [this / that for this, that in zip(these, those)]


def timed(command: Sequence[str], folder: Path, stdin: bytes = b"") -> float:
    # The last round's writes must not be flushed on this one's clock.
    os.sync()
    quiet = subprocess.DEVNULL
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, input=stdin, stdout=quiet, stderr=quiet, check=True)
    return time.perf_counter() - start


class Bench:
    """Nothing is deleted between rounds: ext4 is slow to reuse inodes that were just freed."""

    def __init__(self, labq: str, root: Path, rounds: int) -> None:
        self.labq, self.root, self.rounds = labq, root, rounds
        self.numbers = itertools.count()
        config = root / "config.toml"
        config.write_text("targets.local.max_full = 100\n")
        os.environ.update(LABQ_HOME=str(root / "home"), LABQ_CONFIG=str(config))
        # Its cache goes there, and so is deleted with the projects.
        os.environ["LABQ_RUNTIME_DIR"] = str(root / "runtime")
        # As after a login. Without it, each command has to start `id`.
        os.environ.setdefault("USER", getpass.getuser())
        # The first command ever copies the binary, which no later one does.
        self.sweep(self.folder(), 1, "--", "/bin/true")

    def folder(self) -> Path:
        folder = self.root / f"project{next(self.numbers)}"
        folder.mkdir()
        return folder

    def call(self, folder: Path, *words: str) -> bytes:
        return subprocess.check_output([self.labq, *words], cwd=folder, stderr=subprocess.DEVNULL)

    def json(self, folder: Path, *words: str) -> Any:
        return json.loads(self.call(folder, *words, "--json"))

    def stop_agent(self) -> None:
        self.call(self.root, "agent", "stop")

    def sweep(self, project: Path, runs: int, *words: str) -> float:
        """From a cold agent to the last result being on disk."""
        seconds = timed([self.labq, "run", f"-j{SLOTS}", *words], project)
        self.stop_agent()
        finished = sum(1 for _ in project.glob("runs/**/param_*/*_num*"))
        if finished != runs:
            raise SystemExit(f"labq finished {finished} of {runs} runs")
        return seconds
