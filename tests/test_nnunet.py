"""examples/segmentation, with real nnU-Net on the test bed's Slurm."""

import hashlib
from pathlib import Path

import harness
import pytest
from bed import on_slurm
from harness import CHECKOUT
from test_metric_files import curves

FOLDS = "data/models/Dataset001_Blobs/Tiny__nnUNetPlans__2d"

# Makes the third epoch of a first attempt outlast its Slurm job.
SLOW_EPOCH = """
    def on_epoch_start(self) -> None:
        import os, signal

        if self.current_epoch == 2 and os.environ["LABQ_ATTEMPT"] == "1":
            signal.pause()
        super().on_epoch_start()
"""

WEIGHTS = """
import sys, torch
for path in sys.argv[1:]:
    saved = torch.load(path, weights_only=False)
    weights = sum(float(part.double().abs().sum()) for part in saved["network_weights"].values())
    print(saved["logging"]["lrs"][0], len(saved["logging"]["lrs"]), weights)
"""


@pytest.mark.field
@on_slurm
def test_folds_outlast_a_time_limit_and_are_trained_anew_by_a_rerun(bed, field, monkeypatch):
    monkeypatch.setattr(harness, "PATIENCE", 1200)
    alice = bed.alice
    alice.variables = dict(field, PATH=f"{bed.folder}:{field['PATH']}")
    exports = " ".join(f"{name}={value}" for name, value in field.items())
    cluster = ["fast = '/var/tmp'", f"activate = 'export {exports}'"]
    alice.cluster(*cluster)
    alice.adopt(CHECKOUT / "examples/segmentation")
    trainer = (alice.root / "trainers/tiny.py").read_text()
    alice.write("trainers/tiny.py", trainer + SLOW_EPOCH)
    alice.call("python3", "make_scans.py")
    alice.labq("run", "preprocess", "--on", "c")

    alice.cluster(*cluster, "max_time = '2m'")
    alice.labq("run", "train", "--on", "c")
    folds = alice.runs("train")
    assert len(folds) == 2 and all(run["attempts"] > 1 for run in folds.values())
    for fold in folds:
        first = alice.labq("logs", fold, "--attempt", "1").stdout
        assert "existing split file: /var/tmp/" in first and "Epoch 1" in first
        assert "Epoch 0" not in alice.labq("logs", fold, "--attempt", "2").stdout

    for fold in folds:
        found = curves(alice, fold)
        assert list(found["val_loss"]) == list(found["pseudo_dice"]) == [0, 1, 2, 3]
    (row,) = alice.json("results", "train", "-m", "mean_validation_dice")["rows"]
    assert (row["n"], row["pooled"], row["goal"]) == (2, ["fold"], "max")

    alice.cluster(*cluster)
    alice.labq("run", "--on", "c")
    saves = alice.outside(Path(alice.runs()["predict.1.0"]["dir"])) / "saves"
    assert sorted(path.name for path in saves.glob("*.png")) == ["blob_010.png", "blob_011.png"]

    def pulled():
        alice.labq("data", "pull", "models")
        finals = [alice.root / FOLDS / f"fold_{fold}/checkpoint_final.pth" for fold in (0, 1)]
        return [hashlib.sha256(path.read_bytes()).digest() for path in finals]

    before = pulled()
    alice.call("cp", f"{FOLDS}/fold_0/checkpoint_final.pth", "../old.pth")
    alice.write("trainers/tiny.py", trainer.replace("1e-2", "1e-6"))
    alice.labq("run", "train", "-p", "fold=0", "--rerun", "stale", "--on", "c")
    assert "Epoch 0" in alice.labq("logs", "train.1.0").stdout
    assert pulled()[1] == before[1]
    final = f"{FOLDS}/fold_0/checkpoint_final.pth"
    read = alice.call("python3", "-c", WEIGHTS, "../old.pth", final).stdout
    old, new = (line.split() for line in read.splitlines())
    assert (old[:2], new[:2]) == (["0.01", "4"], ["1e-06", "4"]) and old[2] != new[2]

    alice.labq("restore", "--replace")
    assert pulled() == before
