"""Runs that may have read one another's file are stale, although nothing shows who wrote it."""

import pytest
from bed import on_slurm

# The tool is no part of the job's text. It goes on only when two runs have written.
TOOL = """#!/bin/sh
mkdir -p "$2"
echo "{\\"acc\\": $1}" > "$2/score.txt"
mkdir -p "$MARKS/met"; touch "$MARKS/met/$1"
until [ "$(ls "$MARKS/met" | wc -l)" -ge 2 ]; do sleep 0.05; done
"""
WRAPPER = """
import os, shutil, subprocess, sys
work = os.path.join(os.environ["WORK"], "blast")
subprocess.run(["./tool.bin", sys.argv[1], work], check=True)
shutil.copy(os.path.join(work, "score.txt"), os.environ["LABQ_METRICS"])
"""
USUAL = "./tool.bin {k} data/a && cat data/a/score.txt >> $LABQ_METRICS"


def describe(user, command):
    user.write(".gitignore", "data/")
    user.write("data/train.csv", "1")
    user.write("tool.bin", TOOL)
    user.call("chmod", "+x", "tool.bin")
    user.write("wrapper.py", WRAPPER)
    user.describe(f"""
        data.shared.writable = true
        [jobs.a]
        command = '{command}'
        grid.k = [1, 2]
        time = "2m"
        env.vars = {{ OWN = "{{data.shared}}/a" }}
    """)


def stale(user):
    return [run["stale"] for run in user.runs().values()]


@pytest.mark.parametrize(
    "command",
    [
        USUAL,
        "./tool.bin {k} data/out; cat data/out/* > $LABQ_METRICS",
        "./tool.bin {k} {data.shared}; cp {data.shared}/score.txt $LABQ_METRICS",
        "./tool.bin {k} $WORK/a; echo $(cat $WORK/a/score.txt) > $LABQ_METRICS",
        "./tool.bin {k} $OWN; cat $OWN/score.txt > $LABQ_METRICS",
        "./tool.bin {k} data/a; dd if=data/a/score.txt of=$LABQ_METRICS",
        "python3 wrapper.py {k}",
    ],
)
def test_runs_that_have_raced_are_stale_and_have_no_winner(lab, command):
    describe(lab, command)
    lab.env["WORK"] = str(lab.folder / "work")
    assert "score.txt changed while several runs" in lab.labq("run").stderr
    assert stale(lab) == ["data", "data"]
    assert "No winner" in lab.labq("results").stdout

    for score in lab.folder.rglob("score.txt"):
        score.unlink()
    assert "several runs" not in lab.labq("run", "--rerun", "stale", "-j", "1").stderr
    assert not any(stale(lab))
    assert "Best: k=2, ahead of k=1 by 1" in lab.labq("results").stdout


def test_no_later_job_builds_on_the_best_of_such_runs(lab):
    describe(lab, USUAL)
    jobs = (lab.root / "labq.toml").read_text()
    lab.describe(jobs + "[jobs.b]\ncommand = 'true'\nfrom = { job = 'a', best = 1 }")
    assert "only one configuration of a" in lab.labq("run", code=None).stderr
    assert list(lab.runs()) == ["a.1.0", "a.2.0"]


def test_a_trial_by_hand_does_not_hide_a_race(lab):
    describe(lab, "./tool.bin {k} data/a; ./tool.bin 2 data/a; cat data/a/score.txt")
    lab.write("data/a/score.txt", '{"acc": 2}\n')
    assert "several runs" in lab.labq("run").stderr


def test_two_jobs_race_too(lab):
    describe(lab, USUAL)
    job = (lab.root / "labq.toml").read_text()
    other = job[job.index("[jobs.a]") :].replace("jobs.a", "jobs.b").replace("[1, 2]", "[2]")
    lab.describe(job.replace("[1, 2]", "[1]") + other)
    lab.labq("run")
    assert stale(lab) == ["data", "data"]


def test_the_user_can_accept_them(lab):
    describe(lab, USUAL)
    lab.labq("run")
    lab.labq("accept")
    assert not any(stale(lab)) and "Best" in lab.labq("results").stdout


@pytest.mark.parametrize(
    "command",
    [
        "./tool.bin {k} data/k{k}; cat data/k{k}/score.txt",
        "./tool.bin {k} data/a; cat data/train.csv",
        "echo {k} >> data/tally.txt; ./tool.bin {k} {out}; cat data/tally.txt",
        "./tool.bin {k} data/cache; cat data/cache/score.txt",
        "./tool.bin {k} {out}; tar -C data -xf all.tar; cat data/samples.txt",
        "./tool.bin {k} {out}; echo 1 > data/out/k{k}.txt; cat data/out/*",
        "./tool.bin {k} {out}; touch data/train.csv; cat data/train.csv",
    ],
)
def test_files_that_runs_may_share_mark_nothing(lab, command):
    describe(lab, command)
    lab.write("data/out/README", "")
    lab.write("samples.txt", "1")
    lab.call("tar", "-cf", "all.tar", "samples.txt")
    assert "several runs" not in lab.labq("run").stderr
    assert not any(stale(lab))


@pytest.mark.parametrize("target", ["lab", pytest.param("c", marks=on_slurm)])
def test_a_race_on_another_machine(bed, target):
    alice = bed.alice
    alice.target(["lab1"]) if target == "lab" else alice.cluster()
    describe(alice, USUAL)
    alice.labq("run", "--on", target)
    assert stale(alice) == ["data", "data"]
