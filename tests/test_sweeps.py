"""What `labq run` starts, and what it leaves alone."""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from harness import CHECKOUT, GATED, unavailable, until


def test_the_example_trains_and_is_topped_up(lab):
    lab.adopt(CHECKOUT / "examples/spirals")
    lab.labq("run")
    first = lab.runs()
    assert [run["state"] for run in first.values()] == ["done"] * 12
    accuracies = [json.loads(lab.saved(run, "result.json"))["accuracy"] for run in first]
    assert max(accuracies) > 0.95 > min(accuracies)
    assert len(lab.call("python3", "summarize.py").stdout.splitlines()) == 1 + 6

    message = lab.labq("run").stderr
    assert "Nothing to start" in message and "--rerun all" in message
    assert lab.runs() == first

    assert "starting 6 runs" in lab.labq("run", "-r", "3").stderr
    after = lab.runs()
    assert {run: after[run] for run in first} == first
    assert sorted(set(after) - set(first)) == [f"train.{n}.2" for n in range(1, 7)]


def test_a_command_line_is_a_job_known_by_its_text(lab):
    lab.labq("run", "-p", "lr=1e-3,0.10", "-p", "fold=1..2", "--", "echo", "{lr}", "{fold}")
    runs = lab.runs()
    assert [run["params"] for run in runs.values()] == [
        {"lr": lr, "fold": fold} for fold in (1, 2) for lr in (0.001, 0.1)
    ]
    assert [lab.labq("logs", run).stdout for run in list(runs)[:2]] == ["1e-3 1\n", "0.10 1\n"]
    again = lab.labq("run", "-p", "fold=2", "-p", "lr=0.001", "--", "echo", "{lr}", "{fold}")
    assert "Nothing to start" in again.stderr


def test_grids_zipped_axes_and_lists_combine(lab):
    lab.describe("""
        [jobs.a]
        command = "true {size} {depth} {kind} {rate}"
        defaults = { rate = 1 }
        zip = { size = [8, 16], depth = [1, 2] }
        configs = [{ kind = "x" }, { kind = "y", rate = 2 }]
    """)
    planned = [run["command"] for run in lab.json("run", "--dry-run")["start"]]
    assert planned == ["true 8 1 x 1", "true 16 2 x 1", "true 8 1 y 2", "true 16 2 y 2"]
    picked = [run["command"] for run in lab.json("run", "--dry-run", "-p", "size=16")["start"]]
    assert picked == ["true 16 2 x 1", "true 16 2 y 2"]
    assert os.listdir(lab.root) == ["labq.toml"]


def test_a_sweep_goes_on_past_failures_and_the_next_run_retries_only_those(lab):
    lab.describe("""
        [jobs.a]
        command = 'echo "try $LABQ_ATTEMPT"; [ {x} != 2 ] || [ -e "$MARKS/mended" ] || exit 7'
        grid = { x = [1, 2, 3] }
    """)
    message = lab.labq("run", code=1).stderr
    assert "exit code 7" in message and "labq logs a.2.0" in message
    assert [(run["state"], run["exit_code"]) for run in lab.runs().values()] == [
        ("done", 0),
        ("failed", 7),
        ("done", 0),
    ]
    assert sorted(os.listdir(lab.root / "runs/a")) == ["param_001", "param_003"]
    assert "2 done, 3 missing, 1 failed" in lab.labq("run", "--dry-run", "-r", "2").stdout
    lab.labq("wait", code=1)

    (lab.marks / "mended").touch()
    lab.labq("run")
    assert [run["attempts"] for run in lab.runs().values()] == [1, 2, 1]
    assert lab.labq("logs", "a.2.0").stdout == "try 2\n"
    assert lab.labq("logs", "a.2.0", "--attempt", "1").stdout == "try 1\n"
    lab.labq("wait")


def test_retries_keep_the_seed_and_have_a_limit(lab):
    lab.describe("""
        [jobs.a]
        command = 'echo {seed} >> "$MARKS/{needs}"; [ $LABQ_ATTEMPT -ge {needs} ]'
        grid = { needs = [3, 4] }
        retries = 2
    """)
    lab.labq("run", code=1)
    assert lab.states() == ["done", "failed"]
    for needs in ("3", "4"):
        assert len(lab.marked(needs)) == 3 and len(set(lab.marked(needs))) == 1


def test_a_time_limit_ends_a_run(lab):
    assert "time limit" in lab.labq("run", "--time", "1s", "--", GATED, code=1).stderr
    assert lab.states() == ["failed"]


PIPELINE = """
    [jobs.prepare]
    command = '%s; echo part {part} > {out}/part.txt'
    grid = { part = [1, 2] }

    [jobs.join]
    command = "cat {after.prepare}/*/part.txt > {out}/all.txt"
    after = ["prepare"]
"""


def test_a_job_brings_along_what_it_comes_after(lab):
    lab.describe(PIPELINE % "true")
    lab.labq("run", "join")
    assert lab.saved("join.1.0", "all.txt") == "part 1\npart 2\n"

    lab.describe((PIPELINE % "true").replace("[1, 2]", "[1, 2, 3]"))
    lab.labq("run", "prepare")
    assert lab.runs()["join.1.0"]["stale"] == "inputs"
    lab.labq("run", "--rerun", "stale")
    assert lab.saved("join.1.0", "all.txt") == "part 1\npart 2\npart 3\n"


def test_a_job_waits_for_runs_of_an_earlier_submission(lab):
    lab.describe(PIPELINE % GATED)
    lab.labq("run", "prepare", "--detach", "-j", "1")
    lab.labq("run", "join", "--detach", "-j", "4")
    lab.started(1)
    assert lab.states("join") == ["queued"]
    lab.open_gate()
    lab.labq("wait")
    assert lab.saved("join.1.0", "all.txt") == "part 1\npart 2\n"


def test_a_failure_blocks_what_comes_after_until_it_is_mended(lab):
    lab.describe(PIPELINE % "[ {part} = 1 ] || exit 1")
    lab.labq("run", code=1)
    assert lab.states() == ["blocked", "done", "failed"]
    lab.describe(PIPELINE % "true")
    lab.labq("run")
    assert lab.states() == ["done"] * 3


def test_results_that_a_live_run_comes_after_stay_where_they_are(lab):
    lab.describe(
        (PIPELINE % "true").replace(
            '"cat {after.prepare}/*/part.txt > {out}/all.txt"', f"'{GATED}'"
        )
    )
    lab.labq("run", "--detach")
    lab.started(1)
    assert "join.1.0" in lab.refusal("run", "prepare", "--rerun", "all")
    assert "join.1.0" in lab.refusal("rm", "prepare.1")


@pytest.mark.parametrize("source", ["TZ", "/etc/localtime"])
def test_a_run_is_named_by_the_local_time(lab, source):
    zone = "Asia/Kathmandu"
    setting = ["env", f"TZ={zone}"]
    if source != "TZ":
        if subprocess.run(["unshare", "-Urm", "true"], check=False).returncode:
            unavailable("needs user namespaces")
        script = f'mount --bind /usr/share/zoneinfo/{zone} {source} && exec "$@"'
        setting = ["unshare", "-Urm", "sh", "-c", script, "sh"]
    before = datetime.now(ZoneInfo(zone)).replace(microsecond=0, tzinfo=None)
    lab.call(*setting, lab.binary, "run", "--name", "a", "--", "true")
    (folder,) = lab.root.glob("runs/a/*/*_num0")
    named = datetime.strptime(folder.name, "%Y-%m-%d-%H:%M:%S_num0")
    assert before <= named <= datetime.now(ZoneInfo(zone)).replace(tzinfo=None)


def test_a_trial_counts_as_no_result(lab):
    lab.describe(PIPELINE % "true")
    lab.labq("run", "--trial")
    status = lab.json("status")
    assert status["runs"] == [] and not (lab.root / "runs").exists()
    joined, prepared = status["trials"]
    assert prepared["params"] == {"part": 1}
    assert (Path(joined["dir"]) / "saves/all.txt").read_text() == "part 1\n"


def test_results_of_other_code_or_another_command_are_shown_and_redone(lab):
    description = '[jobs.a]\ncommand = "sh job.sh %s > {out}/said"\nreps = %d\n'
    lab.write("job.sh", "echo old $1")
    lab.describe(description % ("x", 1))
    lab.labq("run")
    lab.write("NOTES.md", "Notes and a wider grid change no result.")
    lab.describe(description % ("x", 2))
    assert lab.runs()["a.1.0"]["stale"] is None

    lab.write("job.sh", "echo new $1")
    assert "1 finished run made with other code" in lab.labq("run").stderr
    assert [run["stale"] for run in lab.runs().values()] == ["code", None]
    assert "made with other code" in lab.labq("status").stdout
    fresh = lab.runs()["a.1.1"]
    lab.labq("run", "--rerun", "stale")
    assert lab.saved("a.1.0", "said") == "new x\n" and lab.runs()["a.1.1"] == fresh
    (trashed,) = lab.json("trash")["runs"]
    assert (Path(trashed["dir"]) / "saves/said").read_text() == "old x\n"

    lab.describe(description % ("y", 2))
    assert [run["stale"] for run in lab.runs().values()] == ["command"] * 2
    lab.describe(description % ("x", 2))
    assert "starting 2 runs" in lab.labq("run", "--rerun", "all").stderr


def test_runs_from_before_a_parameter_count_once_its_value_is_declared(lab):
    lab.describe('[jobs.a]\ncommand = "true {x}"\ngrid = { x = [1, 2] }\n')
    lab.labq("run")
    lab.describe('[jobs.a]\ncommand = "true {x} {y}"\ngrid = { x = [1, 2], y = [0, 5] }\n')
    assert "--earlier y=0" in lab.labq("run", "--dry-run").stderr
    assert "starting 2 runs" in lab.labq("run", "--earlier", "y=0").stderr
    assert [run["params"]["y"] for run in lab.runs().values()] == [0, 0, 5, 5]
    assert "Nothing to start" in lab.labq("run").stderr
    lab.describe('[jobs.a]\ncommand = "true {x}"\ngrid = { x = [1, 2] }\n')
    assert "Nothing to start" in lab.labq("run").stderr


def test_a_folder_that_is_deleted_by_hand_is_missing(lab):
    lab.labq("run", "-r", "2", "--name", "a", "--", "true")
    lab.call("rm", "-r", lab.runs()["a.1.0"]["dir"])
    assert list(lab.runs()) == ["a.1.1"]
    assert "starting 1 run" in lab.labq("run", "-r", "2", "--name", "a", "--", "true").stderr


def test_a_tree_without_its_ledger_still_counts(lab):
    lab.labq("run", "-p", "x=1,2", "--", "true", "{x}")
    until(lambda: not lab.json("agent", "status")["submissions"])
    lab.call("rm", "-r", ".labq")
    assert "Nothing to start" in lab.labq("run", "-p", "x=1,2", "--", "true", "{x}").stderr
