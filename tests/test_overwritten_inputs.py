"""A run that overwrites or deletes one of the user's data files does not destroy what it held."""

import os
import signal

import pytest
from bed import on_slurm
from harness import until

SAMPLES = {"data/train.txt": "b\na\n", "data/raw/1.txt": "one\n", "data/raw/2.txt": "two\n"}


def describe(lab, command, program=""):
    lab.write(".gitignore", "data/")
    for name, text in SAMPLES.items():
        lab.write(name, "")
        (lab.root / name).write_text(text)
    lab.write("train.py", f"import glob, os, pathlib, shutil, sys\n{program}")
    lab.describe(f"[jobs.train]\ncommand = '''{command}'''")


def in_trash(lab):
    bins = list(lab.root.glob(".labq/trash/data/*"))
    assert all(it.stat().st_mode & 0o077 == 0 for it in bins)
    found = [(folder, it) for folder in bins for it in folder.rglob("*") if it.is_file()]
    return sorted((str(it.relative_to(folder)), it.read_text()) for folder, it in found)


def copies(lab):
    return list(lab.root.glob(".labq/originals/*"))


@pytest.mark.parametrize(
    ("command", "program", "lost"),
    [
        ("python3 train.py", "open('data/train.txt', 'w').write('x')", ["data/train.txt"]),
        ("python3 train.py data/train.txt", "os.remove(sys.argv[1]); exit(1)", ["data/train.txt"]),
        ("sort data/train.txt > data/train.txt", "", ["data/train.txt"]),
        ("sed -i s/o/0/ data/raw/*.txt", "", ["data/raw/1.txt", "data/raw/2.txt"]),
        (
            "python3 train.py",
            "for it in pathlib.Path('data/raw').glob('1*'): it.write_text(it.read_text().upper())",
            ["data/raw/1.txt"],
        ),
    ],
)
def test_the_original_goes_to_the_trash(lab, command, program, lost):
    describe(lab, command, program)
    said = lab.labq("run", code=1 if "exit(1)" in program else 0).stderr
    assert in_trash(lab) == [(name, SAMPLES[name]) for name in lost]
    for text in (said, lab.labq("logs", "train.1.0").stdout):
        assert f"overwritten or deleted {lost[0]}" in text and ".labq/trash/data/" in text
    assert "Replaced data: " in lab.labq("trash").stdout
    until(lambda: not copies(lab))


def test_a_file_of_a_data_set_outside_the_project(lab, tmp_path):
    labels = tmp_path / "set" / "labels.csv"
    labels.parent.mkdir()
    labels.write_text("mine")
    lab.describe(f"""
        [data.set]
        path = "{labels.parent}"
        [jobs.train]
        command = "echo theirs > {{data.set}}/labels.csv"
    """)
    lab.labq("run")
    assert in_trash(lab) == [(str(labels).lstrip("/"), "mine")]


def test_runs_side_by_side_keep_the_original(lab):
    describe(lab, "echo {n} > data/train.txt")
    lab.labq("run", "-p", "n=1..12", "-j", "2")
    kept = in_trash(lab)
    assert ("data/train.txt", SAMPLES["data/train.txt"]) in kept and len(kept) <= 4


def test_nothing_is_kept_of_a_file_that_loses_nothing(lab):
    program = """
text = open('data/train.txt').read()
open('data/train.txt', 'w').write(text + 'c')
open('data/new.txt', 'w').write(sys.argv[1])
if len(sys.argv) > 5: shutil.rmtree('data/raw')
"""
    describe(lab, "python3 train.py {n}", program)
    for n in (1, 2):
        assert "overwritten" not in lab.labq("run", "-p", f"n={n}").stderr
    until(lambda: not copies(lab))
    assert in_trash(lab) == []


def test_the_original_outlasts_a_supervisor_that_is_killed(lab, tmp_path):
    mark = tmp_path / "supervisor"
    command = f"echo x > data/train.txt; [ -e {mark} ] && exit; echo $PPID > {mark}; sleep 600"
    describe(lab, command)
    lab.labq("run", "--detach")
    os.kill(int(until(lambda: mark.exists() and mark.read_text().strip())), signal.SIGKILL)
    lab.labq("wait", code=None)
    lab.labq("run", "--keep-data")
    until(lambda: ("data/train.txt", SAMPLES["data/train.txt"]) in in_trash(lab))


@pytest.mark.parametrize("kind", ["lab", pytest.param("c", marks=on_slurm)])
def test_runs_that_had_an_input_altered_on_their_host_are_not_ranked(bed, kind):
    alice = bed.alice
    alice.target(["lab1"]) if kind == "lab" else alice.cluster()
    alice.write(".gitignore", "data/")
    alice.write("data/scale", "1\n")
    alice.write("data/same", "1\n")
    alice.describe("""
        [jobs.doubles]
        command = 'x=$(cat data/scale); echo $((x * 2)) > data/scale; echo "loss $((x * {n}))"'
        metrics = { loss = 'loss (\\d+)' }
        [jobs.rewrites]
        command = 'x=$(cat data/same); echo $x > data/same; echo "loss $((x * {n}))"'
        metrics = { loss = 'loss (\\d+)' }
    """)
    for job in ("rewrites", "doubles"):
        alice.labq("run", job, "--on", kind, "-p", "n=1,3", "-j", "1", "--time", "1m")
    assert "Best: n=1" in alice.labq("results", "rewrites").stdout
    assert "Best" not in alice.labq("results", "doubles").stdout
    stale = {name: bool(run["stale"]) for name, run in alice.runs().items()}
    assert stale == {
        f"{job}.{n}.0": job == "doubles" for job in ("rewrites", "doubles") for n in "12"
    }
    assert (alice.root / "data/scale").read_text() == "1\n"
