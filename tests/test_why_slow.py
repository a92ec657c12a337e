"""Verdicts on real processes. A card's use is whatever the stand-in nvidia-smi is told to say."""

import json
import os
import time

import pytest
from bed import on_slurm
from harness import CHECKOUT, until

# The kind of workload, its count, the verdict, and a part of its evidence and advice.
CASES = [
    ("processes", 4, ["cpu-starved"], "--cpus"),
    ("threads", 48, ["oversubscribed"], "hide_cores = true"),
    ("readers", 1, ["io-bound"], "stage = true under [data.scans]"),
    ("flushers", 1, ["io-bound"], "write less often"),
    ("threads", 1, [], ""),
    ("interpreters", 6, [], ""),
    ("launchers", 5, ["cpu-starved"], ""),
    ("sleepers", 100, [], ""),
]


def describe(lab):
    lab.write("workloads.py", (CHECKOUT / "tests/workloads.py").read_text())
    lab.write("scans/volume", "0123456789abcdef" * (1 << 20))
    lab.describe("""
        jobs.w = { command = "python3 workloads.py {kind} {n} {data.scans}/volume", cpus = 1 }
        data.scans.path = "scans"
    """)


def start(lab, kind, count, *options):
    (lab.marks / "gate").unlink(missing_ok=True)
    lab.labq("run", "-d", "-p", f"kind={kind}", "-p", f"n={count}", *options)
    return list(lab.runs())[-1]


def account(lab, run, is_enough=lambda usage: usage["seconds"] >= 6):
    def ask():
        # Asking takes CPU time from the run.
        time.sleep(0.5)
        report = lab.json("why", run)
        usage = report["runs"][0]["usage"]
        return usage and is_enough(usage) and report

    return until(ask, f"samples of {run}")


def has_seen_waits(usage):
    # Waits are sampled and not counted, so a few looks can miss them by chance.
    return usage["seconds"] >= 20


def codes(report):
    return [cause["code"] for cause in report["causes"]]


def tell_apart(lab, cases, *options):
    describe(lab)
    for kind, count, expected, words in cases:
        run = start(lab, kind, count, *options)
        during = account(lab, run, has_seen_waits) if "io-bound" in expected else account(lab, run)
        lab.open_gate()
        lab.labq("wait")
        for report in (during, lab.json("why", run)):
            assert codes(report) == expected, (kind, count, report)
            assert words in str(report["causes"])
        said = lab.labq("why", run).stdout
        assert (expected or ["nothing amiss"])[0] in said, said
        if kind == "readers":
            assert "scans/volume" in during["causes"][0]["evidence"]
            assert during["runs"][0]["usage"]["inputs"][0]["file_system"]


@pytest.mark.alone
def test_starved_oversubscribed_stalled_and_healthy_runs_differ(lab):
    """Field case 26."""
    tell_apart(lab, CASES)


@pytest.mark.alone
@on_slurm
def test_they_differ_under_slurm_too(bed):
    bed.alice.cluster()
    tell_apart(bed.alice, [*CASES[:3], CASES[4]], "--on", "c", "--time", "10m")


@pytest.mark.alone
def test_small_flushes_are_io_bound_on_a_fast_disk_too(lab):
    """Case A5."""
    tell_apart(lab, [("small-flushers", 1, ["io-bound"], "write less often")])


def has_seen_cards(usage):
    return usage["seconds"] >= 8 and usage["gpus"]


def set_use(bed, host, *percents):
    with bed.gpus(host) as state:
        for card, percent in zip(state["gpus"], percents, strict=False):
            card["utilization.gpu"] = percent


@pytest.mark.alone
def test_idle_gpus_are_named_with_what_starves_them(bed):
    """Field case 26: more cards do not help a run that lacks cores."""
    alice, options = bed.alice, ["--on", "lab", "--gpus", "2"]
    alice.target(["lab1"])
    describe(alice)
    for workload, percents, expected, words in [
        (("processes", 4), (20, 30), ["cpu-starved"], "2 GPUs busy only 25%"),
        (("threads", 1), (95, 0), ["gpu-idle"], "1 of its 2 GPUs"),
        (("processes", 3), (97, 91), [], ""),
    ]:
        set_use(bed, "lab1", *percents)
        report = account(alice, start(alice, *workload, *options), has_seen_cards)
        assert codes(report) == expected and words in str(report["causes"]), report
        bed.open_gate()
        alice.labq("wait")


@pytest.mark.alone
@on_slurm
def test_one_thread_that_feeds_a_mostly_idle_gpu_is_named(bed):
    bed.alice.cluster()
    describe(bed.alice)
    for node in ("n1", "n2"):
        set_use(bed, node, 25, 25, 25, 25)
    run = start(bed.alice, "threads", 1, "--on", "c", "--gpus", "1", "--cpus", "4", "--time", "5m")
    report = account(bed.alice, run, has_seen_cards)
    assert codes(report) == ["single-loader"] and "num_workers" in str(report["causes"])


@on_slurm
def test_waste_shows_in_status_and_at_the_end_unasked(bed):
    alice = bed.alice
    alice.cluster()
    describe(alice)
    run = start(alice, "sleepers", 1, "--on", "c", "--gpus", "1", "--memory", "6G", "--time", "5h")
    assert alice.runs()[run]["hints"] == []
    until(lambda: time.sleep(2) or len(alice.runs()[run]["hints"]) == 2, "hints")
    shown = alice.labq("status")
    assert "gpu-idle; memory-unused" in shown.stdout and f"labq why {run}" in shown.stderr

    waiting = alice.start("run", "-p", "kind=sleepers", "-p", "n=1", "--on", "c")
    until(waiting.output.read_text, "it to follow the run")
    bed.open_gate()
    waiting.wait()
    assert codes(alice.json("why", run)) == ["gpu-idle", "memory-unused", "time-unused"]
    assert f"hint: in {run}, its GPU" in waiting.output.read_text()


def test_a_hanging_nvidia_smi_holds_up_nothing(lab):
    tool = CHECKOUT / "tests/testbed/nvidia-smi"
    cards = lab.write("gpus.json", lab.call(tool, "--describe", "535.1", "A100:40960:8.0").stdout)
    hang = f'case $1 in --id=*) touch "$MARKS/asked"; exec sleep 999;; esac; exec {tool} "$@"'
    lab.write("bin/nvidia-smi", f"#!/bin/sh\n{hang}\n").chmod(0o755)
    lab.env["PATH"] = f"{lab.root}/bin{os.pathsep}{lab.env['PATH']}"
    lab.env["TESTBED_GPUS"] = str(cards)
    describe(lab)
    run = start(lab, "threads", 1, "--gpus", "1")
    report = account(lab, run)
    assert (lab.marks / "asked").exists() and codes(report) == []
    assert "nvidia-smi has not said" in str(report["runs"][0]["notes"])
    lab.open_gate()
    lab.labq("wait")
    assert "outlasted" not in lab.labq("logs", run).stdout


@pytest.mark.parametrize("damage", ["", "{", json.dumps({"history": [{"ms": 2**64 - 1}] * 3})])
def test_damaged_samples_are_no_verdict(lab, damage):
    lab.labq("run", "--name", "short", "--", "true")
    lab.write(lab.runs()["short.1.0"]["dir"] + "/usage.json", damage)
    assert codes(lab.json("why")) == []
    assert "short.1.0 is done" in lab.labq("why").stdout


def test_a_last_short_spike_of_memory_counts(lab):
    lab.labq("run", "--", "sleep 3; python3 -c 'b = b\"x\" * (300 << 20)'")
    assert lab.json("why")["runs"][0]["usage"]["peak_memory_bytes"] > 300 << 20
