"""Times the page of `labq web` in Chromium: a large project and log against small ones.

Needs chromium on PATH, and the Python packages of tests/requirements.txt.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Iterator

import rig
from playwright.sync_api import Browser, Page, sync_playwright

REPS = 5
# A page of the table is full at this size too, so that both projects draw the same.
SMALL_RUNS = 250
SMALL_LOG = 1 << 17
JOB = """awk -v i={i} -v seed={seed} 'BEGIN {
    srand(seed)
    for (step = 1; step <= 100; step++)
        printf "{\\"step\\": %d, \\"loss\\": %f, \\"score\\": %f}\\n",
            step, 1 / step + i / 1e4 + rand() / 50, rand() + i / 1e4
}' > "$LABQ_METRICS"
"""

# Acts, and gives the milliseconds until a frame is drawn in which `outcome` has the text.
STOPWATCH = """async ([act, outcome, text]) => {
    const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const began = performance.now();
    if (act.startsWith("#")) location.hash = act;
    else document.querySelector(act).click();
    do await frame();
    while (!document.querySelector(outcome)?.textContent.includes(text));
    return performance.now() - began;
}"""
# What is done, and what is there afterwards.
STEPS = {
    "sort the results": ("th.value button", "th.value[aria-sort]", "i"),
    "add a curve": ("tr:nth-child(9) .tick input", ".legend li:nth-child(7)", "i="),
    "change the metric": ("#metric=score", ".card h2", "score"),
    "list the runs": ("#view=runs", "td a", "a.1.0"),
    "open a log": ("#view=run&id=a.1.0", "#log", "the end"),
}


def make_project(labq: str, project: Path, runs: int, log_bytes: int) -> None:
    project.mkdir()
    grid = [f"-pi=1..{runs // REPS}", f"-r{REPS}"]
    command = [labq, "run", "--name", "a", *grid, "--", JOB]
    subprocess.run(command, cwd=project, stderr=subprocess.DEVNULL, check=True)
    (first,) = project.glob("runs/a/param_001/*_num0")
    block = b"step 1234  loss 0.123456  lr 0.001  0.05 s a step".ljust(63) + b"\n"
    with (first / "output.log").open("wb") as log:
        log.writelines(block * 1024 for _ in range(log_bytes // (len(block) * 1024)))
        log.write(b"the end\n")


@contextlib.contextmanager
def served(labq: str, project: Path) -> Iterator[str]:
    command, pipe = [labq, "web", "--port", "0"], subprocess.PIPE
    with subprocess.Popen(command, cwd=project, stdout=pipe, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().decode().strip()
        finally:
            server.terminate()


def load(page: Page, url: str, began: float) -> float:
    page.goto(url)
    page.evaluate(STOPWATCH, ["#", ".legend", "i="])
    return (time.perf_counter() - began) * 1000


def visit(labq: str, project: Path, browser: Browser) -> dict[str, float]:
    first, second = browser.new_page(), browser.new_page()
    began = time.perf_counter()
    with served(labq, project) as url, first, second:
        times = {"start the server and draw": load(first, url, began)}
        first.close()
        times["open the page"] = load(second, url, time.perf_counter())
        times.update({name: second.evaluate(STOPWATCH, list(step)) for name, step in STEPS.items()})
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labq", help="[default: a release build of this checkout]")
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--log-bytes", type=int, default=1 << 30)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    labq = rig.binary(args.labq)

    with tempfile.TemporaryDirectory(prefix="labq-benchmark-") as name, sync_playwright() as driver:
        small, large = Path(name, "small"), Path(name, "large")
        os.environ.update(LABQ_HOME=f"{name}/home", LABQ_CONFIG=os.devnull)
        make_project(labq, small, SMALL_RUNS, SMALL_LOG)
        make_project(labq, large, args.runs, args.log_bytes)
        os.sync()
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        rounds = [[visit(labq, it, browser) for it in (small, large)] for _ in range(args.rounds)]
        subprocess.run([labq, "agent", "stop"], stderr=subprocess.DEVNULL, check=True)

    print(f"small: {SMALL_RUNS:,} runs of 100 points, and a log of {SMALL_LOG:,} bytes")
    print(f"large: {args.runs:,} runs, and a log of {args.log_bytes:,} bytes")
    print(f"{f'medians of {args.rounds} rounds':26} {'small':>8} {'large':>8}  ratio")
    for step in rounds[0][0]:
        few, many = (statistics.median(both[size][step] for both in rounds) for size in (0, 1))
        print(f"{step:26} {few:5.0f} ms {many:5.0f} ms  {many / few:5.1f}")


if __name__ == "__main__":
    main()
