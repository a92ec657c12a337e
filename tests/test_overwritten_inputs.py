"""A run that overwrites or deletes one of the user's data files does not destroy what it held."""

import os
import signal

import pytest
from bed import on_slurm
from harness import GATED, until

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
        assert f"{lost[-1]} changed during a run" in text and ".labq/trash/data/" in text
    assert lost[0] in lab.labq("trash").stdout and len(lab.json("trash")["data"]) == 1
    until(lambda: not copies(lab))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--", "sed", "-i", "1d", "data/train.txt"],
        ["-p", "file=data/train.txt", "--", "python3", "train.py", "{options}"],
        ["batches"],
    ],
)
def test_however_the_command_gets_the_path(lab, arguments):
    options = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--file')\n"
    describe(lab, "true", options + "open(p.parse_args().file, 'w')")
    lab.describe("jobs.batches = { command = 'sed -i 1d {inputs}', each = 'data/*.txt' }")
    lab.labq("run", *arguments)
    assert in_trash(lab) == [("data/train.txt", SAMPLES["data/train.txt"])]


def test_an_edit_during_a_sweep_is_kept_too(lab):
    describe(lab, f"if [ {{n}} = 2 ]; then sed -i 1d data/train.txt; else echo on; {GATED}; fi")
    lab.labq("run", "-p", "n=1,2", "-j", "1", "--detach")
    until(lambda: "on" in lab.labq("logs", "train.1.0", code=None).stdout)
    (lab.root / "data/train.txt").write_text("edited\n")
    lab.open_gate()
    lab.labq("wait")
    assert [text for _, text in in_trash(lab)] == [SAMPLES["data/train.txt"], "edited\n"]


@pytest.mark.parametrize(("found", "kept"), [("glob.glob('data/raw/*')", 5102), ("", 5000)])
def test_only_a_vague_sign_has_a_limit_and_the_warning_names_it(lab, found, kept):
    rewrite = f"for it in {found}: open(it, 'w')" if found else "shutil.rmtree('data/raw')"
    describe(lab, "python3 train.py", rewrite)
    for number in range(5100):
        (lab.root / f"data/raw/{number}.png").write_text("x")
    said = lab.labq("run").stderr
    assert len(in_trash(lab)) == kept and ("no copy of 102 more files" in said) == (not found)


def test_a_job_that_remakes_a_file_from_a_trial_by_hand_is_not_stale(lab):
    describe(lab, "python3 train.py", "rows = open('data/raw/1.txt').read()")
    with (lab.root / "train.py").open("a") as program:
        program.write("\nopen('data/train.txt', 'w').write(rows)")
    lab.labq("run")
    assert in_trash(lab) and not lab.runs()["train.1.0"]["stale"]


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
    assert ("data/train.txt", SAMPLES["data/train.txt"]) in kept and len(kept) <= 6


def test_nothing_is_kept_of_a_file_that_loses_nothing(lab):
    program = """
text = open('data/train.txt').read()
open('data/train.txt', 'w').write(text + 'c')
open('data/new.txt', 'w').write(sys.argv[1])
if len(sys.argv) > 5: shutil.rmtree('data/raw')
"""
    describe(lab, "python3 train.py {n}", program)
    for n in (1, 2):
        assert "changed during" not in lab.labq("run", "-p", f"n={n}").stderr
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


def test_an_altered_input_is_found_among_thousands_on_a_host(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write(".gitignore", "data/")
    alice.write("data/z.txt", "1")
    alice.call("sh", "-c", "cd data; for n in $(seq 2500); do echo 1 > $n.txt; done")
    alice.labq("run", "--on", "lab", "--", "cat data/*.txt; echo 2 > data/z.txt")
    assert [run["stale"] for run in alice.runs().values()] == ["data"]
