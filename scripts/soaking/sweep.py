"""The user's side of the soak: a project, and commands that are repeated until all is done."""

import json
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import IO

from . import search
from .bed import ALICE, Bed
from .evidence import CHILD, Marks, results
from .havoc import Havoc

# Each job has a target of its own. So has its child job, which comes `from` it.
TARGETS = {"here": "local", "dealt": "lab", "claimed": "drive", "queued": "cluster"}
CONFIGURATIONS = 5
JOBS = [name for job in TARGETS for name in (job, job + CHILD)]
STEP = len(JOBS) * CONFIGURATIONS
# How many replications are asked for beyond those that are done, so that submitting goes on too.
AHEAD = 6
SETTINGS = """
[targets.local]
max_full = 100

[targets.lab]
hosts = ["lab1", "inner"]
slots = 2
max_full = 100

[targets.drive]
hosts = ["lab2", "noisy"]
drive = "{drive}"
slots = 2
max_full = 100

[targets.cluster]
slurm = "login"
slots = 4
poll = "1s"
"""
JOB = """
[jobs.{job}]
command = ["sh", "job.sh", "{job}", "{{x}}", "{{rep}}", "{{out}}"]
env.vars.SOAK = "{folder}"
grid.x = {values}
target = "{target}"
time = "5m"

[jobs.{child}]
command = ["sh", "job.sh", "{child}", "{{x}}", "{{rep}}", "{{out}}", "{{from}}"]
env.vars.SOAK = "{folder}"
from = "{job}"
target = "{target}"
time = "5m"
"""
TICK = 0.1
REPORT_EVERY = 30
SEARCHES = ["-C", "../searches"]


class Stuck(Exception):
    pass


class Sweep:
    def __init__(self, bed: Bed, runs: int, seed: int, patience: float) -> None:
        self.bed, self.runs, self.reps, self.patience = bed, runs, runs // STEP, patience
        self.project = bed.home / "project"
        self.folder = bed.folder / "shared/soak"
        self.marks = Marks(self.folder / "marks")
        self.chance = random.Random(f"commands {seed}")
        self.havoc = Havoc(bed, self.marks, random.Random(f"blows {seed}"))
        self.log = bed.folder / "clients.log"
        self.clients: dict[str, subprocess.Popen[bytes]] = {}
        self.states: dict[str, tuple[str, int]] = {}
        self.done: set[str] = set()
        self.lay_out(random.Random(f"runs {seed}"))

    def lay_out(self, chance: random.Random) -> None:
        drive, values = self.bed.folder / "shared/drive", list(range(1, CONFIGURATIONS + 1))
        for folder in (self.project, drive, self.folder / "plans", self.folder / "locks"):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name("job.sh"), self.project)
        jobs = [
            JOB.format(job=job, child=job + CHILD, target=target, folder=self.folder, values=values)
            for job, target in TARGETS.items()
        ]
        (self.project / "labq.toml").write_text(SETTINGS.format(drive=drive) + "".join(jobs))
        for run in (f"{j}.{x}.{r}" for j in JOBS for x in values for r in range(self.reps)):
            seconds = chance.uniform(0, chance.choices([0.05, 1, 8], [4, 5, 1])[0])
            nature = chance.choices(["plain", "stubborn", "flaky"], [24, 25, 1])[0]
            (self.folder / "plans" / run).write_text(f"{seconds:.2f} {nature}\n")
            self.marks.add("plan", run)
        subprocess.run(["chown", "-R", str(ALICE), self.project, drive, self.folder], check=True)
        settings, budget = SETTINGS.format(drive=drive), search.budget_for(self.runs)
        search.lay_out(self.bed.home / "searches", self.folder, settings, TARGETS, budget)

    def start(self, *args: str, output: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
        with self.log.open("ab", buffering=0) as log:
            log.write(f"\n{time.strftime('%T')} $ labq {' '.join(args)}\n".encode())
            command = self.bed.labq(*args)
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output or log, stderr=log
            )

    def submission(self, job: str) -> list[str]:
        done = sum(run.startswith(f"{job}.") for run in self.done)
        reps = min(self.reps, done // CONFIGURATIONS + AHEAD)
        return [
            "run",
            job,
            job + CHILD,
            "-r",
            str(reps),
            *(["-j", "4"] if TARGETS[job] == "local" else []),
        ]

    def is_free(self, terminal: str) -> bool:
        return terminal not in self.clients or self.clients[terminal].poll() is not None

    def keep_clients_going(self) -> None:
        """One follows each job, and one the searches. Others race, revise and ask for status."""
        done = Counter(run.partition(".")[0] for run in self.done)
        unfinished = [
            job for job in TARGETS if done[job] + done[job + CHILD] < 2 * self.reps * CONFIGURATIONS
        ]
        for job in filter(self.is_free, unfinished):
            self.clients[job] = self.start(*self.submission(job))
        if self.is_free("searches") and self.chance.random() < TICK:
            self.clients["searches"] = self.start(*SEARCHES, "run")
        if unfinished and self.is_free("rival") and self.chance.random() < TICK:
            again = [*self.submission(self.chance.choice(unfinished)), "--detach"]
            self.clients["rival"] = self.start(*self.chance.choice([again, again, ["fetch"]]))
        for job in unfinished:
            self.revise_at_times(job)
        if self.is_free("status") and self.chance.random() < TICK:
            self.ask_status()

    def revise_at_times(self, job: str) -> None:
        """Changes a job's queued runs. Its runs do not end until that has worked once."""
        terminal, is_revised = f"reviser of {job}", self.folder / f"revised-{job}"
        if not self.is_free(terminal):
            return
        if not is_revised.exists() and self.revisions()[job]:
            is_revised.touch()
        if not is_revised.exists() or self.chance.random() < TICK / 10:
            priority, minutes = self.chance.randrange(-9, 10), self.chance.randrange(5, 10)
            options = [job, "--detach", f"--priority={priority}", f"--time={minutes}m"]
            self.clients[terminal] = self.start(*self.submission(job), *options)

    def revisions(self) -> Counter[str]:
        """Counts, for each job, how often labq has said that it changed queued runs."""
        said = self.log.read_text(errors="replace")
        return Counter(re.findall(rf"(\w+)(?:{CHILD})?: now .* queued run", said))

    def ask_status(self) -> None:
        """Notes the last answer, and asks again. So no two overlap, and their order is known."""
        answer = self.bed.folder / "status.json"
        if "status" in self.clients and self.clients["status"].returncode == 0:
            self.note_states(answer.read_text())
        with answer.open("wb") as output:
            self.clients["status"] = self.start("status", "--json", output=output)

    def note_states(self, answer: str) -> None:
        states = dict.fromkeys(self.states, ("absent", 0))
        causes: dict[str, str] = {}
        for run in json.loads(answer)["runs"]:
            name = f"{run['job']}.{run['params']['x']}.{run['rep']}"
            states[name], causes[name] = (run["state"], run["attempts"]), run.get("cause") or ""
        for name, state in states.items():
            if self.states.get(name) != state:
                self.marks.add("status", name, *state, *causes.get(name, "").split())
        self.states = states

    def note_results(self) -> None:
        for run in results(self.project).keys() - self.done:
            self.marks.add("home", run)
            self.done.add(run)

    def under_fire(self) -> None:
        reported = advanced = time.monotonic()
        while (before := len(self.done)) < self.runs:
            self.havoc.tick(self.marks.count_starts())
            if not self.havoc.untried:
                (self.folder / "all-hit").touch()
            if "laptop" not in self.bed.off:
                self.keep_clients_going()
            time.sleep(TICK)
            self.note_results()
            now = time.monotonic()
            if len(self.done) > before:
                advanced = now
            elif now - advanced > self.patience:
                raise Stuck(f"no result has come home for {self.patience:.0f} s")
            if now - reported > REPORT_EVERY:
                reported = now
                print(f"{len(self.done)} of {self.runs} are home", file=sys.stderr, flush=True)

    def finish(self) -> None:
        """With all hosts on and nothing more killed, labq must agree that nothing is left."""
        self.havoc.cease()
        for client in self.clients.values():
            self.await_end(client)
        for command in (["run", "-r", str(self.reps)], ["fetch"]):
            if code := self.await_end(self.start(*command)):
                raise Stuck(f"the last `labq {command[0]}` exits with {code}")
        self.ask_status()
        if code := self.await_end(self.clients["status"]):
            raise Stuck(f"the last `labq status` exits with {code}")
        self.note_states((self.bed.folder / "status.json").read_text())
        # The first may find runs lost, which the second starts again.
        for _ in range(2):
            self.await_end(self.start(*SEARCHES, "run"))
        with (self.folder / search.STATUS).open("wb") as output:
            if code := self.await_end(self.start(*SEARCHES, "status", "--json", output=output)):
                raise Stuck(f"the last `labq status` of the searches exits with {code}")

    def await_end(self, client: subprocess.Popen[bytes]) -> int:
        try:
            return client.wait(self.patience)
        except subprocess.TimeoutExpired as late:
            raise Stuck(late) from None
