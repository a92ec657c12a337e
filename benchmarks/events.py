"""Times `labq results` on TensorBoard event files, against TensorBoard's own reader.

It needs the package tensorboard, which the field tier's Python has.
"""

from __future__ import annotations

import io
import json
import math
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import rig
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

CONFIGURATIONS, REPS, STEPS = 100, 10, 100
TAGS = ("loss", "accuracy")
NAME = "events.out.tfevents.1769868309.host.1.0"
IMAGE_BYTES, LARGE_FILE_BYTES = 1 << 20, 1 << 30


def record(step: int, **value: Any) -> bytes:
    file = io.BytesIO()
    RecordWriter(file).write(Event(step=step, summary={"value": [value]}).SerializeToString())
    return file.getvalue()


def scalars(step: int) -> bytes:
    return b"".join(record(step, tag=tag, simple_value=random.random()) for tag in TAGS)


def finished_runs(labq: str, project: Path, *sweep: str) -> list[Path]:
    project.mkdir()
    run = [labq, "run", "--name", "train", *sweep, "--", "true", "{a}"]
    subprocess.run(run, cwd=project, stderr=subprocess.DEVNULL, check=True)
    return list(project.glob("runs/train/*/*_num*/saves"))


def lowest_mean_by_tensorboard(project: Path) -> float:
    means = []
    for configuration in project.glob("runs/train/param_*"):
        readers = [EventAccumulator(str(path)) for path in configuration.glob(f"*/saves/{NAME}")]
        means.append(statistics.mean(it.Reload().Scalars("loss")[-1].value for it in readers))
    return float(min(means))


def many_runs(labq: str, project: Path, rounds: int) -> None:
    for saves in finished_runs(labq, project, "-p", f"a=1..{CONFIGURATIONS}", "-r", str(REPS)):
        (saves / NAME).write_bytes(b"".join(map(scalars, range(STEPS))))
    os.sync()
    seconds, ratios = [], []
    for _ in range(rounds):
        start = time.perf_counter()
        output = subprocess.check_output([labq, "results", "--json"], cwd=project)
        middle = time.perf_counter()
        theirs = lowest_mean_by_tensorboard(project)
        seconds.append(middle - start)
        ratios.append((time.perf_counter() - middle) / (middle - start))
        ours = min(row["mean"] for row in json.loads(output)["rows"] if row["metric"] == "loss")
        if not math.isclose(ours, theirs):
            raise SystemExit("labq and TensorBoard disagree")
    print(
        f"{CONFIGURATIONS * REPS} runs: {statistics.median(ratios):.0f} ({min(ratios):.0f} to "
        f"{max(ratios):.0f}) times as fast, in {statistics.median(seconds):.2f} s"
    )


def large_file(labq: str, project: Path) -> None:
    (saves,) = finished_runs(labq, project, "-p", "a=1")
    image = record(0, tag="picture", image={"encoded_image_string": os.urandom(IMAGE_BYTES)})
    steps = LARGE_FILE_BYTES // IMAGE_BYTES
    with (saves / NAME).open("wb") as file:
        file.writelines(image + scalars(step) for step in range(steps))
    # A child of this process would start with this one's peak, so GNU time starts labq.
    command = ["/usr/bin/time", "-f", "%M %e", labq, "results", "-f", "curves", "-m", "loss"]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True, check=True)
    if len(json.loads(result.stdout)["curves"][0]["steps"]) != steps:
        raise SystemExit("labq has missed some steps")
    kilobytes, seconds = result.stderr.split()[-2:]
    print(f"1 GB of images: {int(kilobytes) / 1000:.0f} MB of memory at most, in {seconds} s")


def main() -> None:
    labq, rounds = rig.binary_and_rounds(__doc__)
    with tempfile.TemporaryDirectory() as name:
        os.environ["LABQ_HOME"] = f"{name}/home"
        many_runs(labq, Path(name, "many"), rounds)
        large_file(labq, Path(name, "large"))
        subprocess.run([labq, "agent", "stop"], stderr=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    main()
