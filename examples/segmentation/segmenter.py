"""Stands in for nnU-Net: it learns one threshold for each fold.

Like nnU-Net, it finds its folders in variables, keeps all folds in one tree, goes on from its
latest checkpoint, and handles no signal.
"""

from __future__ import annotations

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

FOLDS = 5
SECONDS_PER_EPOCH = 0.1


def folder(name: str) -> Path:
    return Path(os.environ[f"nnUNet_{name}"])


def load(path: Path) -> Any:
    return json.loads(path.read_text())


def save(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(content))
    draft.replace(path)


def cases() -> list[Any]:
    return [load(path) for path in sorted(folder("preprocessed").glob("*.json"))]


def preprocess() -> None:
    for name in load(folder("raw") / "dataset.json")["training"]:
        case = load(Path(name))
        case["pixels"] = [(pixel - 100) / 40 for pixel in case["pixels"]]
        save(folder("preprocessed") / Path(name).name, case)


def train(fold: int, epochs: int) -> None:
    own = [case for number, case in enumerate(cases()) if number % FOLDS != fold]
    pixels = [pixel for case in own for pixel in case["pixels"]]
    latest = folder("results") / f"fold_{fold}/checkpoint_latest.json"
    state = load(latest) if latest.exists() else {"epoch": 0, "threshold": 0.0}
    print(f"from epoch {state['epoch']}, reading {folder('preprocessed')}")
    while state["epoch"] < epochs:
        time.sleep(SECONDS_PER_EPOCH)
        state["threshold"] += 0.3 * (sum(pixels) / len(pixels) - state["threshold"])
        state["epoch"] += 1
        save(latest, state)
    save(latest.with_name("checkpoint_final.json"), state)


def predict(out: Path) -> None:
    models = [load(folder("results") / f"fold_{n}/checkpoint_final.json") for n in range(FOLDS)]
    threshold = sum(model["threshold"] for model in models) / FOLDS
    hits = [
        (pixel > threshold) == case["labels"][position]
        for case in cases()
        for position, pixel in enumerate(case["pixels"])
    ]
    save(out / "summary.json", {"accuracy": sum(hits) / len(hits)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["preprocess", "train", "predict"])
    parser.add_argument("--fold", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path())
    args = parser.parse_args()
    if args.step == "preprocess":
        preprocess()
    elif args.step == "train":
        train(args.fold, args.epochs)
    else:
        predict(args.out)
