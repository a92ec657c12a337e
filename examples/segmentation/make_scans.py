"""Writes twelve tiny "scans" of a bright blob, as an nnU-Net data set. Two are kept for testing."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

TRAINING, TESTING = 10, 2

dataset = Path(__file__).resolve().parent / "data/raw/Dataset001_Blobs"
for name in ("imagesTr", "labelsTr", "imagesTs"):
    (dataset / name).mkdir(parents=True, exist_ok=True)

random = np.random.default_rng(0)
y, x = np.mgrid[:32, :32]
for number in range(TRAINING + TESTING):
    left, top = random.integers(8, 24, size=2)
    blob = ((x - left) ** 2 + (y - top) ** 2 < random.integers(15, 50)).astype("uint8")
    scan = np.clip(60 + 100 * blob + random.normal(0, 20, blob.shape), 0, 255).astype("uint8")
    if number < TRAINING:
        Image.fromarray(scan).save(dataset / f"imagesTr/blob_{number:03}_0000.png")
        Image.fromarray(blob).save(dataset / f"labelsTr/blob_{number:03}.png")
    else:
        Image.fromarray(scan).save(dataset / f"imagesTs/blob_{number:03}_0000.png")

description = {
    "channel_names": {"0": "gray"},
    "labels": {"background": 0, "blob": 1},
    "numTraining": TRAINING,
    "file_ending": ".png",
}
(dataset / "dataset.json").write_text(json.dumps(description, indent=1))
