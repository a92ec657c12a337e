"""Times `labq results` on 10,000 runs of 100 points, against a pandas loop over the same files."""

from __future__ import annotations

import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rig

CONFIGURATIONS, REPS, POINTS = 1000, 10, 100

# Prints the seconds that the loop took, without the imports, and the lowest mean.
PANDAS_LOOP = """
import sys, time, pathlib, pandas, yaml
start, rows = time.perf_counter(), []
for config in pathlib.Path(sys.argv[1]).glob("param_*"):
    params = yaml.load((config / "param2val.yaml").read_text(), yaml.FullLoader)
    for file in config.glob("*/" + sys.argv[2]):
        is_csv = file.suffix == ".csv"
        frame = pandas.read_csv(file, index_col=0) if is_csv else pandas.read_json(file, lines=True)
        rows.append({"a": params["a"], "loss": frame["loss"].iloc[-1]})
table = pandas.DataFrame(rows).groupby("a")["loss"].agg(["count", "mean", "std"])
print(time.perf_counter() - start, table["mean"].min())
"""


def losses() -> list[tuple[int, float]]:
    return [(step, random.random() / step) for step in range(1, POINTS + 1)]


def ludwig_tree(project: Path) -> tuple[str, str]:
    for number in range(1, CONFIGURATIONS + 1):
        config = project / f"runs/param_{number:03}"
        for rep in range(REPS):
            run = config / f"2026-01-31-14:05:09_num{rep}"
            (run / "saves").mkdir(parents=True)
            rows = "".join(f"{step},{loss}\n" for step, loss in losses())
            (run / "loss.csv").write_text(",loss\n" + rows)
        (config / "param2val.yaml").write_text(f"a: {number}\n")
    return "runs", "loss.csv"


def own_tree(labq: str, project: Path) -> tuple[str, str]:
    sweep = ["-p", f"a=1..{CONFIGURATIONS}", "-r", str(REPS), "--name", "train"]
    run = [labq, "run", *sweep, "--", "true", "{a}"]
    subprocess.run(run, cwd=project, stderr=subprocess.DEVNULL, check=True)
    for folder in project.glob("runs/train/*/*_num*"):
        lines = (json.dumps({"step": step, "loss": loss}) + "\n" for step, loss in losses())
        (folder / "metrics.jsonl").write_text("".join(lines))
    return "runs/train", "metrics.jsonl"


def one_round(labq: str, project: Path, files: tuple[str, str]) -> tuple[float, float]:
    start = time.perf_counter()
    output = subprocess.check_output([labq, "results", "--json"], cwd=project)
    ours = time.perf_counter() - start
    loop = subprocess.check_output([sys.executable, "-c", PANDAS_LOOP, *files], cwd=project)
    theirs, lowest = map(float, loop.split())
    rows = json.loads(output)["rows"]
    if len(rows) != CONFIGURATIONS or not math.isclose(rows[0]["mean"], lowest, rel_tol=1e-6):
        raise SystemExit("labq and pandas disagree")
    return ours, theirs


def main() -> None:
    labq, rounds = rig.binary_and_rounds(__doc__)
    for kind in ("Ludwig's CSV files", "LABQ_METRICS"):
        with tempfile.TemporaryDirectory() as name:
            os.environ["LABQ_HOME"], project = f"{name}/home", Path(name, "project")
            project.mkdir()
            files = own_tree(labq, project) if kind == "LABQ_METRICS" else ludwig_tree(project)
            os.sync()
            times = [one_round(labq, project, files) for _ in range(rounds)]
        ratios = [theirs / ours for ours, theirs in times]
        print(
            f"{kind}: {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}) "
            f"times as fast, in {statistics.median(ours for ours, _ in times):.2f} s"
        )


if __name__ == "__main__":
    main()
