"""Writes twenty noisy "scans", and a dataset.json that lists them by their absolute paths."""

import json
import random
from pathlib import Path

raw = Path(__file__).resolve().parent / "data/raw"
(raw / "images").mkdir(parents=True, exist_ok=True)
noise = random.Random(0)
cases = []
for number in range(20):
    labels = [int(8 <= position < 24) for position in range(32)]
    pixels = [100 + 40 * label + noise.gauss(0, 5) for label in labels]
    path = raw / f"images/case_{number:02}.json"
    path.write_text(json.dumps({"pixels": pixels, "labels": labels}))
    cases.append(str(path))
(raw / "dataset.json").write_text(json.dumps({"training": cases}, indent=1))
