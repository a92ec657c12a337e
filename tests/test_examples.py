"""The two pipelines in examples/, on the test bed's Slurm."""

import json

import pytest
from bed import on_slurm
from harness import CHECKOUT

FAST_DISK = "fast = '/var/tmp'"


@pytest.mark.bed(SLURM=1, ACCT=0, SPEED=10)
def test_five_folds_train_into_one_tree_past_the_time_limit(bed):
    alice = bed.alice
    alice.cluster("partition = 'short'", FAST_DISK)
    alice.adopt(CHECKOUT / "examples/segmentation")
    alice.call("python3", "make_scans.py")
    # Longer than a job lasts there, also with Slurm's delay in ending it.
    alice.labq("run", "--on", "c", "-p", "epochs=120")

    folds = alice.runs("train")
    assert len(folds) == 5 and all(run["attempts"] > 1 for run in folds.values())
    assert "reading /var/tmp/" in alice.labq("logs", "train.5.0").stdout
    assert json.loads(alice.saved("predict.1.0", "summary.json"))["accuracy"] > 0.99
    assert not (alice.root / "data/models").exists()
    alice.labq("data", "pull", "models")
    finals = alice.root.glob("data/models/fold_*/checkpoint_final.json")
    assert [json.loads(path.read_text())["epoch"] for path in finals] == [120] * 5


@on_slurm
def test_reads_on_the_cluster_are_called_in_batches_and_merged(bed):
    alice = bed.alice
    alice.cluster(name="cluster")
    alice.adopt(CHECKOUT / "examples/basecalling")
    alice.call("sh", "-c", "ssh login python3 - reads < make_reads.py")
    said = alice.labq("run", "--on", "cluster", code=1).stderr

    assert alice.states() == ["done"] * 5 and "Failed to get read read140" in said
    reads = bed.folder / "home/alice/reads"
    bad = [f"{reads}/flowcell0/057.pod5", f"{reads}/flowcell1/140.pod5"]
    assert alice.json("status")["bad_inputs"] == bad
    names = alice.saved("merge.1.0", "all.fastq").splitlines()[::4]
    assert names == [f"@read{number}" for number in range(200) if number not in (57, 140)]
