"""Cores and memory."""

import json
import os

import pytest
from harness import GATED, unavailable

CORES = sorted(os.sched_getaffinity(0))[:2]
REPORT = """
    import json, os
    threads = {os.environ[f"{name}_NUM_THREADS"] for name in ("OMP", "MKL", "OPENBLAS", "NUMEXPR")}
    print(json.dumps([sorted(os.sched_getaffinity(0)), sorted(threads)]))
"""


@pytest.fixture(autouse=True)
def two_cores_and_a_gigabyte(lab):
    if len(CORES) < 2:
        unavailable("needs two cores")
    lab.write("report.py", REPORT)
    config = lab.folder / "config.toml"
    config.write_text('[targets.local]\ncpus = 2\nmemory = "1G"\nmax_full = 100\n')
    lab.env["LABQ_CONFIG"] = str(config)


def reports(lab):
    return [json.loads(log["text"]) for log in lab.json("logs", "a")["logs"]]


def test_a_lone_run_gets_the_whole_machine(lab):
    lab.labq("run", "--name", "a", "--", "python3", "report.py")
    assert reports(lab) == [[CORES, ["2"]]]


def test_runs_side_by_side_get_their_own_cores(lab):
    lab.labq("run", "--name", "a", "-r", "2", "--detach", "--", f"python3 report.py; {GATED}")
    lab.started(2)
    assert sorted(reports(lab)) == [[[core], ["1"]] for core in CORES]


@pytest.mark.parametrize("need", [["--cpus", "2"], ["--memory", "600M"], ["-j", "1"]])
def test_a_run_waits_for_room(lab, need):
    lab.labq("run", "--name", "a", "-r", "2", *need, "--detach", "--", GATED)
    lab.started(1)
    assert lab.states() == ["running", "queued"]
    lab.open_gate()
    lab.labq("wait")


def test_projects_share_one_budget(lab):
    lab.labq("run", "--cpus", "2", "--detach", "--", GATED)
    lab.started(1)
    lab.root = lab.folder / "other"
    lab.root.mkdir()
    lab.labq("run", "--detach", "--", "true")
    assert lab.states() == ["queued"]
    lab.open_gate()
    lab.labq("wait")


@pytest.mark.parametrize("need", [["--cpus", "3"], ["--memory", "2G"]])
def test_a_run_that_could_never_start_is_refused(lab, need):
    assert "this machine has" in lab.refusal("run", *need, "--", "true")
    assert lab.runs() == {}
