"""What happened in a soak, and whether labq kept its promises.

Attempts and the soak append lines to one file on one kernel, so the order of these marks is that
of the events:

    plan RUN                            the sweep has this run
    start RUN TOKEN HOST PID...         an attempt began, under these keepers
    end RUN TOKEN, fail RUN TOKEN       its last act before it exits with 0, or with 3 as planned
    overlap RUN TOKEN                   it found its run's lock taken
    kill KIND HOST PID                  a blow has hit
    cutting HOST                        a host's power is about to be cut
    status RUN STATE ATTEMPTS CAUSE...  `labq status` has said so
    home RUN                            its result has been seen in the project

The checker reads those, the results and the logs, and none of labq's records.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

PAYLOAD_LINES = 500
# The end of the name of a job that comes `from` another.
CHILD = "-child"


class Marks:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, *words: object) -> None:
        with self.path.open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def count_starts(self) -> int:
        return self.path.read_bytes().count(b"\nstart ")


@cache
def value_of_x(configuration: Path) -> str:
    return "".join(re.findall(r"(?m)^x: (\d+)$", (configuration / "param2val.yaml").read_text()))


def results(project: Path) -> dict[str, list[str]]:
    """The folders of each run, going by where they lie."""
    found = defaultdict(list)
    for configuration in project.glob("runs/*/param_*"):
        prefix = f"{configuration.parent.name}.{value_of_x(configuration)}"
        for name in os.listdir(configuration):
            if "_num" in name:
                found[f"{prefix}.{name.rpartition('_num')[2]}"].append(f"{configuration}/{name}")
    return dict(found)


def parent_of(run: str) -> str | None:
    return run.replace(CHILD, "") if CHILD in run else None


def text_of(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""


@dataclass
class Attempt:
    run: str
    token: str
    host: str
    keepers: list[str]
    # The number of its `start` mark.
    at: int
    # `end` or `fail`, unless it was cut off.
    last_word: str | None = None


class Evidence:
    def __init__(self, marks: Path, project: Path) -> None:
        self.project = project
        self.marks = [line.split() for line in marks.read_text().splitlines()]
        self.attempts: dict[str, list[Attempt]] = {run: [] for _, (run,) in self.marked("plan")}
        by_token = {}
        for at, (run, token, host, *keepers) in self.marked("start"):
            by_token[token] = Attempt(run, token, host, keepers, at)
            self.attempts[run].append(by_token[token])
        for word in ("end", "fail"):
            for _, (_, token) in self.marked(word):
                by_token[token].last_word = word

    def marked(self, word: str) -> list[tuple[int, list[str]]]:
        return [(at, rest) for at, (first, *rest) in enumerate(self.marks) if first == word]

    def blows(self) -> Counter[str]:
        return Counter(kind for _, (kind, *_) in self.marked("kill"))

    def fates(self) -> dict[str, int]:
        replaced = Counter(a.last_word for each in self.attempts.values() for a in each[:-1])
        return {
            "in all": sum(map(len, self.attempts.values())),
            "failed as planned": replaced["fail"],
            "cut off": replaced[None],
            "ended but killed before their record": replaced["end"],
        }

    def violations(self) -> list[str]:
        """Each starts with a word for the promise that it breaks."""
        checks = (
            self.overlaps,
            self.wrong_results,
            self.restarts,
            self.lost_logs,
            self.lost_runs,
            self.early_starts,
        )
        return [violation for check in checks for violation in check()]

    def overlaps(self) -> Iterator[str]:
        for _, (run, token) in self.marked("overlap"):
            yield f"overlap: {token} of {run} began while another attempt held the lock"
        for at, (run, token) in self.marked("end") + self.marked("fail"):
            if any(a.at < at for a in self.later_than(run, token)):
                yield f"overlap: {token} of {run} ended after its successor began"

    def early_starts(self) -> Iterator[str]:
        ends = {run: at for at, (run, _) in self.marked("end")}
        for run, attempts in self.attempts.items():
            parent = parent_of(run)
            if parent and attempts and attempts[0].at < ends.get(parent, len(self.marks)):
                yield f"early: {run} began before {parent} had ended for good"

    def later_than(self, run: str, token: str) -> list[Attempt]:
        return self.attempts[run][[a.token for a in self.attempts[run]].index(token) + 1 :]

    def wrong_results(self) -> Iterator[str]:
        found = results(self.project)
        for run in found.keys() - self.attempts.keys():
            yield f"result: {run} was never asked for"
        for run, attempts in self.attempts.items():
            folders = found.get(run, [])
            if len(folders) != 1:
                yield f"result: {run} has {len(folders)} folders"
            elif not attempts or attempts[-1].last_word != "end":
                yield f"result: {run} has a folder, though its last attempt did not finish"
            else:
                token = attempts[-1].token
                expected = {
                    "saves/label": f"{run} {token}\n",
                    "saves/payload": "".join(f"{token} {n + 1}\n" for n in range(PAYLOAD_LINES)),
                    "output.log": f"began {token}\nended {token}\n",
                }
                if (parent := parent_of(run)) and self.attempts[parent]:
                    expected["saves/parent"] = f"{parent} {self.attempts[parent][-1].token}\n"
                for name, text in expected.items():
                    if text_of(Path(folders[0], name)) != text:
                        yield f"result: {folders[0]}/{name} is not what {token} wrote"

    def restarts(self) -> Iterator[str]:
        sightings = [(at, run) for at, (run,) in self.marked("home")]
        statuses = self.marked("status")
        sightings += [(at, run) for at, (run, state, *_) in statuses if state == "done"]
        first_seen = {run: at for at, run in sorted(sightings, reverse=True)}
        kills = self.marked("kill")
        for run, attempts in self.attempts.items():
            if attempts and attempts[-1].at > first_seen.get(run, len(self.marks)):
                yield f"again: {run} began after it was seen done"
            for attempt, successor in pairwise(attempts):
                if not (self.has_excuse(attempt, successor, kills) or self.was_evicted(attempt)):
                    yield f"needless: {attempt.token} of {run} was replaced, though nothing hit it"

    def has_excuse(
        self, attempt: Attempt, successor: Attempt, kills: list[tuple[int, list[str]]]
    ) -> bool:
        """The death of a client, an agent, a relay or a connection must cost no attempt."""
        if attempt.last_word == "fail" or "1" in attempt.keepers:
            return True
        on_host = [(at, kind, pid) for at, (kind, host, pid) in kills if host == attempt.host]
        cuts = [at for at, kind, _ in on_host if kind == "host"]
        # A host's pids start again after each cut.
        boot = max((at for at in cuts if at < attempt.at), default=0)
        if ["cutting", attempt.host] in self.marks[boot : successor.at]:
            return True
        halt = min((at for at in cuts if at > attempt.at), default=len(self.marks))
        return any(
            kind in ("supervisor", "worker") and pid in attempt.keepers and boot < at < halt
            for at, kind, pid in on_host
        )

    def was_evicted(self, attempt: Attempt) -> bool:
        """Slurm may start a job on a node that is just back, and then end it for the outage."""
        for log in self.project.glob(".labq/ledger/*/slurm/logs/*.log"):
            before, has_failed, _ = text_of(log).rpartition("DUE TO NODE FAILURE")
            starts = (f"[{pid}] starting {attempt.run}\n" for pid in attempt.keepers)
            if has_failed and any(start in before for start in starts):
                return True
        return False

    def lost_logs(self) -> Iterator[str]:
        places = ("runs/*/*/*/output.log", ".labq/attempts/*/output.log")
        logs = [log for place in places for log in self.project.glob(place)]
        lines = Counter(line for log in logs for line in text_of(log).splitlines())
        for attempt in (attempt for each in self.attempts.values() for attempt in each):
            words = ["began", *([f"{attempt.last_word}ed"] if attempt.last_word else [])]
            if any(lines[f"{word} {attempt.token}"] == 0 for word in words):
                yield f"log: that of {attempt.token} of {attempt.run} is not all in the project"

    def lost_runs(self) -> Iterator[str]:
        """`labq run` would make up for these, and so hide them."""
        last: dict[str, str] = {}
        tried_again = {run for _, (run, _, count, *_) in self.marked("status") if int(count) > 1}
        for _, (run, state, attempts, *cause) in self.marked("status"):
            is_excused = state == "blocked" and parent_of(run) in tried_again
            if last.get(run) == "done" and state != "done":
                yield f"undone: {run} was done, and then {state}"
            elif (
                state not in ("queued", "running", "unknown", "done")
                and attempts == "0"
                and not is_excused
            ):
                said = " ".join(cause) or "labq names no cause"
                yield f"dropped: {run} was queued, and then {state} without an attempt: {said}"
            last[run] = state
        for run in self.attempts:
            if last.get(run) != "done":
                yield f"unfinished: {run} is {last.get(run, 'absent')} in the end"
