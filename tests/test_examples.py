"""examples/basecalling, on the test bed's Slurm."""

from bed import on_slurm
from harness import CHECKOUT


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
