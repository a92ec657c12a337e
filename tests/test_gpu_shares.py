"""Several runs on one card. The cards are those of a stand-in nvidia-smi."""

import pytest
from bed import HELD, on_slurm
from harness import until
from test_lab_gpus import holders

SEEN = f"env | grep -E '^(XLA|TF_|LABQ_GPU)' | sort > {{out}}/seen; {HELD}"


def sweep(runs, *options, name="a", on="lab", job=HELD):
    return ["run", "-d", "--on", on, "--name", name, "-r", str(runs), *options, "--", job]


def test_four_runs_share_a_card_and_their_libraries_are_told(bed):
    alice = bed.alice
    alice.machine, alice.folder = "lab2", bed.home("lab2")
    alice.root = alice.folder / "project"
    alice.describe("[targets.local]\nmax_full = 100")
    alice.variables["XLA_CLIENT_MEM_FRACTION"] = "0.95"
    alice.labq(*sweep(4, "--gpus", "0.25", on="local", job=SEEN))
    assert [cards for *_, cards in bed.started(4)] == ["0"] * 4
    alice.labq(*sweep(3, "--gpus", "0.5", on="local", name="b"))
    assert [cards for *_, cards in bed.started(6)[4:]] == ["1"] * 2
    assert alice.states("b") == ["running", "running", "queued"]
    # A half needs two of the quarters to end.
    bed.open_gate("alice-a.1.0")
    until(lambda: alice.states("a")[0] == "done")
    assert len(bed.started()) == 6
    bed.open_gate("alice-a.1.1")
    assert bed.started(7)[6][::3] == ("b.1.2", "0")
    assert alice.saved("a.1.0", "seen").split() == [
        "LABQ_GPU_SHARE=0.25",
        "TF_FORCE_GPU_ALLOW_GROWTH=true",
        "XLA_CLIENT_MEM_FRACTION=",
        "XLA_PYTHON_CLIENT_MEM_FRACTION=0.1875",
    ]


def test_between_people_a_card_stays_whole_and_they_take_turns(bed):
    alice, bob = bed.alice, bed.bob
    for user in (alice, bob):
        user.target(["lab1"])
    options = ["--gpus", "0.5", "--gpu-model", "titan v"]
    alice.labq(*sweep(6, *options))
    bed.started(2)
    bed.open_gate("alice-a.1.0")
    assert bed.started(3)[2][0] == "a.1.2", "nobody else waits"

    bob.labq(*sweep(3, *options, name="b"))
    until(lambda: "bob" in bob.hosts("lab")["lab1"]["waiting"])
    # Her next run has waited longer than his. After that, the card drains for him.
    bed.open_gate("alice-a.1.1")
    assert bed.started(4)[3][0] == "a.1.3"
    bed.open_gate("alice-a.1.2")
    until(lambda: alice.states().count("done") == 3)
    assert len(bed.started()) == 4 and holders(bob, "lab1") == ["alice", None]
    bed.open_gate("alice-a.1.3")
    assert sorted(run for run, *_ in bed.started(6)[4:]) == ["b.1.0", "b.1.1"]
    for run in ("b.1.0", "b.1.1"):
        bed.open_gate(f"bob-{run}")
    assert sorted(run for run, *_ in bed.started(8)[6:]) == ["a.1.4", "a.1.5"]


@pytest.mark.field
def test_priority_orders_one_persons_wait_for_a_card_and_an_exclusive_one_is_not_shared(bed):
    with bed.gpus("lab1") as host:
        host["gpus"][0]["compute_mode"] = "Exclusive_Process"
    alice, options = bed.alice, ["--gpus", "0.25", "--gpu-model", "titan v"]
    alice.target(["lab1"])
    alice.labq(*sweep(2, *options))
    until(lambda: alice.json("status")["waiting"])
    alice.labq(*sweep(2, *options, "--priority", "1", name="b"))
    assert len(bed.started(1)) == 1
    bed.open_gate()
    assert [run for run, *_ in bed.started(4)] == ["a.1.0", "b.1.0", "b.1.1", "a.1.1"]


@on_slurm
def test_runs_share_the_cards_of_one_slurm_job(bed):
    alice = bed.alice
    alice.cluster()
    alice.labq(*sweep(4, "--gpus", "0.25", "--time", "2h", on="c", job=SEEN))
    assert len({(host, cards) for _, host, _, cards in bed.started(4)}) == 1
    (job,) = bed.queue("%b")
    assert job.endswith(":1")
    bed.open_gate()
    alice.labq("wait")
    assert "MEM_FRACTION=0.1875" in alice.saved("a.1.3", "seen")

    (bed.marks / "gate").unlink()
    alice.labq(*sweep(4, "--gpus", "0.5", "--pack", "4", "--time", "2h", on="c", name="b"))
    assert sorted(cards for *_, cards in bed.started(8)[4:]) == ["0", "0", "1", "1"]


@pytest.mark.field
def test_why_suggests_a_share_and_scale_measures_it(bed):
    alice = bed.alice
    alice.target(["lab2"])
    alice.describe(f"""
        jobs.a = {{ command = '''{HELD}''', gpus = 1, target = "lab" }}
        jobs.b = {{ command = "sleep 1", gpus = 1, target = "lab" }}
    """)
    report = alice.json("scale", "b", "--gpus", "1,0.5", "--cpus", "1")
    assert [trial["runs_per_gpu"] for trial in report["trials"]] == [1, 2], report
    alice.labq("run", "-d", "a")
    bed.started(1)
    with bed.gpus("lab2") as host:
        host["gpus"][0].update({"utilization.gpu": 15, "memory.used": 1200})
    until(lambda: "set gpus = 0.25" in alice.labq("why", "a").stdout, pause=0.5)
