"""A job's `fetch`: some files come home unasked, and the rest is never lost."""

import shutil
import subprocess
from pathlib import Path

from bed import on_slurm
from harness import below

MAKE = """
    set -e; cd "$1"; mkdir plots ckpt
    echo "$LABQ_RUN" > score.json; echo line > plots/a.svg
    seq 100000 > ckpt/last.pt; echo "$LABQ_RUN" > ckpt/best.pt
    echo '{"step": 1, "loss": 0.5}' >> "$LABQ_METRICS"; echo said
"""
TRAIN = """
    [jobs.train]
    command = "sh make.sh {out}"
    fetch = ["*.json", "plots/"]
    time = "1m"
    reps = 2
"""
JUDGE = """
    [jobs.judge]
    command = "cat {after.train}/*/ckpt/best.pt > {out}/seen"
    after = ["train"]
    time = "1m"
"""
WANTED = ["plots/a.svg", "score.json"]
EVERYTHING = ["ckpt/best.pt", "ckpt/last.pt", *WANTED]
BOTH_SEEN = "train.1.0\ntrain.1.1\n"


def project(bed, description):
    bed.alice.write("make.sh", MAKE)
    bed.alice.describe(description)
    return bed.alice


def saves(user, run):
    folder = user.outside(Path(user.runs(run)[run]["dir"])) / "saves"
    return sorted(str(path.relative_to(folder)) for path in below(folder, "*") if path.is_file())


def checkpoints(*folders):
    return [path for folder in folders for path in below(folder, "last.pt")]


def test_the_rest_stays_on_its_host_until_it_is_fetched_or_the_trash_is_emptied(bed):
    broken = '[jobs.broken]\ncommand = "sh make.sh {out}; false"\nfetch = false'
    alice, host = project(bed, TRAIN + broken), bed.home("lab1")
    alice.target(["lab1"])
    assert "4 files (1.1M) left on lab1" in alice.labq("run", "--on", "lab", code=1).stderr
    assert (saves(alice, "train.1.0"), saves(alice, "broken.1.0")) == (WANTED, [])
    assert alice.labq("logs", "broken").stdout == alice.labq("logs", "train.1.0").stdout == "said\n"
    assert [row["n"] for row in alice.json("results", "train")["rows"]] == [2]
    assert alice.runs()["train.1.0"]["left_on_host"] == {
        "host": "lab1",
        "files": 2,
        "bytes": 588905,
    }
    status = alice.labq("status")
    assert "2 files (575.1K) left on lab1" in status.stdout and "labq fetch" in status.stderr

    # As if the client had died before it recorded what had come home.
    (alice.root / ".labq/ledger/000001/journal.jsonl").unlink()
    shutil.rmtree(alice.root / ".labq/ledger/000001/hosts")
    alice.labq("gc", "--all")
    alice.labq("rm", "train.1.0")
    alice.labq("restore")
    # A copy of the project may have the files, and takes none away.
    original = alice.root
    subprocess.run(["cp", "-a", original, original.with_name("copy")], check=True)
    alice.root = original.with_name("copy")
    alice.labq("fetch", "train.1.0")
    assert saves(alice, "train.1.0") == EVERYTHING
    alice.labq("rm", "train.1.1")
    alice.labq("trash", "--empty")
    alice.root = original
    # Nor does a copy of a result, which does not pass for whole either.
    subprocess.run(["cp", "-a", original / "runs/train", original / "runs/backup"], check=True)
    assert alice.runs()["backup.1.1"]["left_on_host"]["files"] == 2
    alice.labq("fetch", "backup.1.0")
    alice.labq("rm", "backup")
    alice.labq("trash", "--empty")
    assert len(checkpoints(host)) == 3

    alice.labq("fetch", "train.1.0", "broken")
    assert saves(alice, "train.1.0") == saves(alice, "broken.1.0") == EVERYTHING
    assert alice.saved("train.1.0", "ckpt/last.pt").split() == [str(n + 1) for n in range(100000)]
    assert [name for name, run in alice.runs().items() if run["left_on_host"]] == ["train.1.1"]
    alice.labq("rm", "train.1.1")
    assert len(checkpoints(host)) == 1
    alice.labq("trash", "--empty")
    assert checkpoints(host) == []


def test_a_later_job_elsewhere_gets_whole_outputs_or_is_refused(bed):
    alice = project(bed, TRAIN + JUDGE)
    alice.target(["lab1", "lab2"])
    alice.labq("run", "train", "--on", "lab:lab1")
    bed.control("stop", "lab1")
    assert "needs the files of train.1.0 on lab1" in alice.labq("run", "judge", code=1).stderr
    assert "cannot fetch the files of train.1.1" in alice.labq("fetch", code=1).stderr
    assert alice.states() == ["done", "done"] and saves(alice, "train.1.0") == WANTED
    bed.control("start", "lab1")
    alice.labq("run", "judge", "--on", "lab:lab2")
    assert alice.saved("judge.1.0", "seen") == BOTH_SEEN

    # In one submission, whose runs are on both hosts.
    alice.labq("run", "--rerun", "all", "--on", "lab", "-j", "1")
    assert {run["host"] for run in alice.runs("train").values()} == {"lab1", "lab2"}
    assert alice.saved("judge.1.0", "seen") == BOTH_SEEN
    assert checkpoints(bed.home("lab1"), bed.home("lab2")) == []


def test_what_is_fetched_while_a_later_job_is_being_submitted_reaches_it_whole(bed):
    held = "until [ -e $MARKS/gate ]; do sleep 0.05; done; sh make"
    alice = project(bed, TRAIN.replace("sh make", held) + JUDGE)
    alice.target(["lab1", "lab2"])
    alice.labq("run", "train", "--on", "lab:lab1", "--detach")
    alice.labq("run", "judge", "--on", "lab:lab2", "--detach")
    # As for a command that began to fetch just before the later job was committed.
    entry = alice.root / ".labq/ledger/000002"
    entry.rename(alice.folder / "entry")
    bed.open_gate()
    alice.labq("wait")
    assert saves(alice, "train.1.0") == WANTED
    (alice.folder / "entry").rename(entry)
    alice.labq("wait")
    assert alice.saved("judge.1.0", "seen") == BOTH_SEEN


def test_on_a_drive_a_later_job_reads_the_rest_in_place_and_any_host_gives_it(bed):
    alice = project(bed, TRAIN + JUDGE)
    alice.target(["lab1", "lab2"], f"drive = '{bed.drive}'")
    alice.labq("run", "--on", "lab")
    assert alice.saved("judge.1.0", "seen") == BOTH_SEEN and saves(alice, "train.1.0") == WANTED
    assert len(checkpoints(bed.drive)) == 2
    bed.control("stop", alice.runs()["train.1.0"]["left_on_host"]["host"])
    alice.labq("fetch")
    assert saves(alice, "train.1.0") == saves(alice, "train.1.1") == EVERYTHING
    assert checkpoints(bed.drive) == []


@on_slurm
def test_a_cluster_keeps_the_rest_for_later_jobs_and_a_purge_is_not_hidden(bed):
    alice, cluster = project(bed, TRAIN + JUDGE), bed.home("login")
    alice.cluster("purge = 'is purged after 60 days'")
    alice.labq("run", "--on", "c")
    assert alice.saved("judge.1.0", "seen") == BOTH_SEEN and saves(alice, "train.1.0") == WANTED
    assert "only copies, and its scratch is purged after 60 days" in alice.labq("status").stderr

    purged = min(checkpoints(cluster))
    shutil.move(purged, bed.shared / "aside")
    again = alice.labq("run", "judge", "-r", "2", "--on", "c", code=1).stderr
    assert "1 file can no longer be found" in again
    assert "1 file can no longer be found" in alice.labq("fetch", code=1).stderr
    assert saves(alice, "train.1.0") == ["ckpt/best.pt", *WANTED]
    assert saves(alice, "train.1.1") == EVERYTHING
    shutil.move(bed.shared / "aside", purged)
    alice.labq("fetch")
    assert saves(alice, "train.1.0") == EVERYTHING and checkpoints(cluster) == []


def test_on_this_machine_fetch_leaves_nothing_out(lab):
    lab.write("make.sh", MAKE)
    lab.describe(TRAIN)
    lab.labq("run")
    assert saves(lab, "train.1.0") == EVERYTHING
    lab.describe(TRAIN.replace("plots/", "saves/plots"))
    assert "no pattern inside saves/" in lab.refusal("run")
