"""On a host, a later job never gets the user's old file in place of what an earlier job made."""

import pytest
from bed import on_slurm

TARGETS = pytest.mark.parametrize("target", ["lab", pytest.param("c", marks=on_slurm)])
PREP = "open('data/made/rows.npy', 'w').write(open('data/raw').read())"
JOBS = """
    jobs.prep = { command = "python3 prep.py", time = "1m" }
    jobs.train = { command = "python3 train.py", after = "prep", time = "1m" }
"""


def pipeline(bed, target, prep=PREP, tracked=None):
    alice = bed.alice
    alice.target(["lab1"]) if target == "lab" else alice.cluster()
    alice.write(".gitignore", "data/")
    alice.write("data/raw", "old")
    alice.call("mkdir", "data/made")
    if tracked:
        alice.write(".gitignore", f"data/*\n!{tracked}")
        alice.write(tracked, "")
    alice.write("prep.py", prep)
    alice.write("train.py", "import glob\nprint(*open(glob.glob('data/made/r*.npy')[0]))")
    alice.describe(JOBS)
    return alice


def seen(alice):
    """Returns what each run of `train` has read, and whether any run is stale."""
    runs = alice.runs()
    logs = [alice.labq("logs", name).stdout.strip() for name in runs if name.startswith("train")]
    return logs, any(run["stale"] for run in runs.values())


# With a tracked file in `data/`, each of its other entries is linked by itself.
LAYOUTS = pytest.mark.parametrize("tracked", [None, "data/README.md"])


@TARGETS
@LAYOUTS
def test_a_file_from_a_trial_by_hand_must_be_moved_away(bed, target, tracked):
    alice = pipeline(bed, target, tracked=tracked)
    alice.call("python3", "prep.py")
    alice.write("data/raw", "new")
    assert "prep would change data/made/rows.npy only on" in alice.refusal("run", "--on", target)
    alice.call("rm", "data/made/rows.npy")
    alice.labq("run", "--on", target)
    alice.labq("run", "train", "--on", target, "-r", "2")
    assert seen(alice) == (["new", "new"], False)


@TARGETS
@LAYOUTS
def test_a_file_from_a_run_on_this_machine_goes_with_that_run(bed, target, tracked):
    alice = pipeline(bed, target, tracked=tracked)
    alice.labq("run")
    alice.write("data/raw", "new")
    alice.labq("run", "--on", target, "--rerun", "stale")
    assert seen(alice) == (["new"], False)
    alice.labq("run", "train", "--on", target, "-r", "2")
    assert seen(alice) == (["new", "new"], False)


def test_no_push_undoes_a_change_that_the_jobs_text_does_not_show(bed):
    alice = pipeline(bed, "lab", f"exec(bytes.fromhex('{PREP.encode().hex()}'))")
    alice.write("data/made/rows.npy", "by hand")
    alice.labq("run", "--on", "lab")
    more = ["run", "train", "--on", "lab", "-r", "2"]
    assert "sending yours would undo that" in alice.labq(*more, code=None).stderr
    assert seen(alice) == (["old"], True)
    alice.labq(*more, "--keep-data")
    assert seen(alice) == (["old", "old"], True)
