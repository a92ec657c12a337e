"""A search on each target, in a second project, and whether each has kept its promises.

Their attempts append `start RUN X` and `overlap RUN X` to a file of their own.
"""

import json
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from .bed import ALICE

MARKS = "search-marks"
# What `labq status --json` has said at the end.
STATUS = "search-status.json"
JOB = """
[jobs.{job}-search]
command = ["sh", "search.sh", "{{x}}"]
env.vars.SOAK = "{folder}"
space.x.uniform = [0, 1]
search = {{ metric = "loss", goal = "min", budget = {budget}, stop_early = true, stop_after = 1 }}
metrics.loss = 'loss (\\S+)'
target = "{target}"
time = "5m"
"""


def budget_for(runs: int) -> int:
    """That of each search, beside a sweep of so many runs."""
    return max(5, runs // 40)


def lay_out(
    project: Path, folder: Path, settings: str, targets: Mapping[str, str], budget: int
) -> None:
    project.mkdir()
    shutil.copy(Path(__file__).with_name("search.sh"), project)
    jobs = [
        JOB.format(job=job, target=target, folder=folder, budget=budget)
        for job, target in targets.items()
    ]
    (project / "labq.toml").write_text(settings + "".join(jobs))
    (folder / MARKS).touch()
    subprocess.run(["chown", "-R", str(ALICE), project, folder], check=True)


def violations(folder: Path, budget: int) -> Iterator[str]:
    """Compares a folder's marks with its status. Each starts with a word for a promise."""
    marks = [line.split() for line in (folder / MARKS).read_text().splitlines()]
    runs = {run["id"]: run for run in json.loads((folder / STATUS).read_text())["runs"]}
    for word, run, x in marks:
        shown = runs.get(run, {}).get("params", {}).get("x")
        if word == "overlap":
            yield f"overlap: {run} began while another attempt held the lock"
        elif float(x) != shown:
            yield f"draw: {run} ran with x={x}, and labq shows {shown}"
    started = {run for _, run, _ in marks}
    for job, size in Counter(run["job"] for run in runs.values()).items():
        if size != budget:
            yield f"budget: {job} has {size} configurations, not {budget}"
    for name, run in runs.items():
        # A blow may make a program fail, and a search does not try that again.
        if run["state"] not in ("done", "stopped", "failed") or name not in started:
            yield f"unfinished: {name} is {run['state']} in the end"
    if all(run["state"] != "stopped" for run in runs.values()):
        yield "idle: no run of a search was ever stopped"
