"""Chooses what to kill and when, and kills it."""

import random
import time
from pathlib import Path

from .bed import HOSTS, Bed, Process
from .evidence import Marks

# Each with its weight in the draw.
KINDS = {
    "client": 3,
    "agent": 3,
    "supervisor": 3,
    "worker": 3,
    "relay": 2,
    "connection": 3,
    "host": 2,
}
# Blows follow the sweep's pace, so that a slow machine gets as many for each run as a fast one.
STARTS_BETWEEN_BLOWS = 2
# They also fall while nothing starts, as in submitting and recovering.
SECONDS_BETWEEN_BLOWS = 3
LONGEST_OUTAGE = 5


def kind_of(process: Process) -> str | None:
    program, verb = Path(process.words[0]).name.rstrip(":"), "".join(process.words[1:2])
    if program in ("ssh", "sshd", "sshd-session"):
        return "connection"
    if program != "labq":
        return None
    parts = {"agent": "agent", "supervise": "supervisor", "work": "worker", "relay": "relay"}
    return parts.get(verb, "client")


class Havoc:
    def __init__(self, bed: Bed, marks: Marks, chance: random.Random) -> None:
        self.bed, self.marks, self.chance = bed, marks, chance
        self.untried = set(KINDS)
        # Dealt like cards, so that every host has its turn.
        self.deck: list[str] = []
        self.outages: dict[str, float] = {}
        self.due_at_starts = 1.0
        self.due_at_time = time.monotonic() + SECONDS_BETWEEN_BLOWS

    def tick(self, starts: int) -> None:
        """`starts` is the number of attempts so far."""
        for host in [host for host, end in self.outages.items() if end < time.monotonic()]:
            self.end_outage(host)
        if starts >= self.due_at_starts or time.monotonic() >= self.due_at_time:
            self.strike(self.chance.choices(list(KINDS), list(KINDS.values()))[0])
            gap = self.chance.expovariate(1 / STARTS_BETWEEN_BLOWS)
            self.due_at_starts = min(self.due_at_starts, starts) + gap
            self.due_at_time = time.monotonic() + self.chance.uniform(0, 2 * SECONDS_BETWEEN_BLOWS)
        if starts and self.untried:
            # In a short soak, chance alone might leave a kind out.
            self.strike(self.chance.choice(sorted(self.untried)))

    def strike(self, kind: str) -> None:
        if self.cut_power() if kind == "host" else self.kill_one(kind):
            self.untried.discard(kind)

    def kill_one(self, kind: str) -> bool:
        victims = [process for process in self.bed.processes() if kind_of(process) == kind]
        if not victims:
            return False
        victim = self.chance.choice(victims)
        if has_hit := victim.kill():
            self.marks.add("kill", kind, victim.host, victim.inner_pid)
        return has_hit

    def cut_power(self) -> bool:
        self.deck = self.deck or self.chance.sample(HOSTS, len(HOSTS))
        if (host := self.deck.pop()) in self.outages:
            return False
        self.marks.add("cutting", host)
        self.bed.cut(host)
        self.marks.add("kill", "host", host, 1)
        self.outages[host] = time.monotonic() + self.chance.uniform(0, LONGEST_OUTAGE)
        return True

    def end_outage(self, host: str) -> None:
        self.bed.restore(host)
        del self.outages[host]

    def cease(self) -> None:
        for host in list(self.outages):
            self.end_outage(host)
