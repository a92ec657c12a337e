"""What a run gets: its values, its code, its folder and its labq."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import GATED, below, kill, until

AWKWARD = [
    "two  words",
    'it\'s "quoted"',
    "$x ${HOME} $(touch pwned) `touch pwned`",
    "%j %%",
    "a,b",
    "line one\nline two\n",
    "back\\slash *",
    "{out} ; naïve",
    "-n",
    "",
]


@pytest.mark.parametrize(
    "command",
    [
        "python3 echo.py {v}",
        "python3 echo.py {v} < /dev/null",
        'python3 echo.py "{v}"',
        "python3 echo.py '{v}'",
        ["python3", "echo.py", "{v}"],
        ["sh", "-c", "python3 echo.py {v}"],
        ["bash", "-o", "errexit", "-c", "python3 echo.py {v}"],
        'bash -O globstar -c "python3 echo.py {v}"',
    ],
    ids=str,
)
def test_values_arrive_byte_for_byte(lab, command):
    lab.write("echo.py", "import sys, json; print(json.dumps(sys.argv[1:]))")
    lab.describe(f"[jobs.a]\ncommand = {json.dumps(command)}\ngrid.v = {json.dumps(AWKWARD)}\n")
    lab.labq("run")
    assert [json.loads(log["text"]) for log in lab.json("logs", "a")["logs"]] == [
        [value] for value in AWKWARD
    ]
    assert [run["params"]["v"] for run in lab.runs().values()] == AWKWARD
    assert below(lab.folder, "pwned") == []
    assert sorted(os.listdir(lab.root / "runs/a")) == [f"param_{n:03}" for n in range(1, 11)]
    assert "Nothing to start" in lab.labq("run").stderr


def test_values_from_the_command_line_arrive_as_typed(lab):
    lab.labq("run", "--name", "a", "-p", "v=007,a\\,b,$x y,1.50", "--", "printf %s {v} > v")
    assert [lab.saved(run, "v") for run in lab.runs()] == ["007", "a,b", "$x y", "1.50"]


def test_values_can_be_kept_as_text(lab):
    planned = lab.json("run", "--dry-run", "-p", "v:=3.1,3.10", "--", "echo", "{v}")["start"]
    assert [run["params"]["v"] for run in planned] == ["3.1", "3.10"]


@pytest.mark.parametrize("command", ["[[ {v} -gt 0 ]]", "s=abc; echo ${s:{v}}", "echo $(({v}))"])
def test_a_value_that_bash_would_evaluate_is_refused(lab, command):
    assert "for code" in lab.refusal("run", "-p", "v=a[$(touch pwned)]", "--", command)


def test_a_run_gets_the_limits_of_its_own_submitter(lab):
    lab.labq("run", "--detach", "--", GATED)
    lab.call("bash", "-c", "ulimit -Sn 77; nice -n 19 labq run -j 2 --name a -- 'ulimit -n; nice'")
    assert lab.labq("logs", "a").stdout == "77\n19\n"


def queue_behind_a_gate(lab, *command):
    lab.labq(
        "run", "--name", "gate", "--cpus", str(len(os.sched_getaffinity(0))), "-d", "--", GATED
    )
    lab.started(1)
    return lab.labq("run", "--name", "a", "--detach", "--", *command)


def test_a_queued_run_uses_the_code_as_it_was_submitted(lab):
    lab.write("job.sh", "echo submitted")
    queue_behind_a_gate(lab, "sh", "job.sh")
    lab.write("job.sh", "echo edited")
    lab.open_gate()
    lab.labq("wait")
    assert lab.labq("logs", "a").stdout == "submitted\n"


@pytest.mark.parametrize(
    ("folder", "layout"),
    [
        ("src/pkg", ""),
        ("pkg", "[tool.setuptools]\npackages = ['pkg']"),
        ("lib", "[tool.setuptools]\npackages = ['pkg']\npackage-dir = { pkg = 'lib' }"),
    ],
    ids=["src", "flat", "renamed"],
)
def test_an_editable_install_imports_the_submitted_code(lab, folder, layout):
    lab.write("pyproject.toml", f"[project]\nname = 'pkg'\nversion = '1'\n{layout}\n")
    lab.write(f"{folder}/__init__.py", "WORD = 'submitted'")
    lab.write("scripts/job.py", "import pkg; print(pkg.WORD)")
    python = lab.folder / "venv/bin/python"
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", python.parent.parent], check=True
    )
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "-e", lab.root]
    subprocess.run(install, check=True)

    message = queue_behind_a_gate(lab, python, "scripts/job.py").stderr
    lab.write(f"{folder}/__init__.py", "WORD = 'edited'")
    lab.open_gate()
    lab.labq("wait")
    assert "warning" not in message
    assert lab.labq("logs", "a").stdout == "submitted\n"


def test_pending_runs_keep_their_labq_when_it_is_replaced(lab, binary):
    lab.binary = Path(shutil.copy(binary, lab.folder))
    job = f'{GATED}; cmp /proc/$PPID/exe "{binary}"'
    lab.labq("run", "-r", "3", "-j", "1", "--detach", "--", job)
    lab.started(1)
    agent = lab.agent_pid()
    # In place, as `cp` does, which would fail if any process still ran from this file.
    lab.binary.write_text("#!/bin/sh\nexit 99\n")
    lab.binary = binary
    kill(agent)
    lab.open_gate()
    lab.labq("wait")
    assert lab.states() == ["done"] * 3
    assert len({supervisor for _, _, supervisor in lab.started()}) > 1


def test_a_record_is_plain_data_that_can_be_replayed(lab):
    lab.write("job.py", "def main(params):\n    print(params['v'], params['pair'])")
    lab.describe("[jobs.a]\npython = 'job:main'\ndefaults = { v = \"it's\", pair = [1, 2.5] }")
    lab.labq("run", "--in-place")
    record = json.loads((Path(lab.runs()["a.1.0"]["dir"]) / "run.json").read_text())
    by_hand = subprocess.check_output(record["argv"], env=record["env"], cwd=record["cwd"])
    assert by_hand.decode() == lab.labq("logs", "a").stdout == "it's [1, 2.5]\n"


def test_replay_uses_the_code_of_then_and_records_nothing(lab):
    lab.write("job.sh", 'echo "then $1 $LABQ_SEED" | tee "$2/said"')
    lab.labq("run", "--name", "a", "-p", "v=a 'b'", "--", "sh job.sh {v} {out}")
    before = lab.saved("a.1.0", "said")
    lab.write("job.sh", "echo now")
    script = lab.labq("replay", "a", "--prepare", "--into", lab.folder / "again").stdout
    assert lab.call(script.strip()).stdout == before
    assert (lab.folder / "again/saves/said").read_text() == before
    assert lab.labq("replay", "a", "--into", lab.folder / "third").stdout == before
    assert [run["attempts"] for run in lab.runs().values()] == [1]


def test_runs_cannot_spoil_each_others_files_or_the_project(lab):
    lab.write("notes.txt", "original\n")
    lab.write("doomed.txt", "here\n")
    job = "cat doomed.txt && rm doomed.txt && echo {rep} >> notes.txt && mkdir new && touch new/f"
    lab.labq("run", "--name", "a", "-r", "4", "-j", "2", "--", job)
    for rep in range(4):
        assert lab.saved(f"a.1.{rep}", "notes.txt") == f"original\n{rep}\n"
        assert lab.saved(f"a.1.{rep}", "new/f") == ""
    assert sorted(os.listdir(lab.root)) == [".labq", "doomed.txt", "notes.txt", "runs"]
    assert (lab.root / "notes.txt").read_text() == "original\n"


def test_files_above_the_working_folder_are_kept_and_not_shared(lab):
    job = "mkdir ../results && echo {rep} > ../results/r && echo high > ../../h"
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--", job)
    assert lab.saved("a.1.1", "outside-project/results/r") == "1\n"
    assert lab.saved("a.1.1", "outside-project/h") == "high\n"
    assert "--in-place" in lab.labq("run", "--", "ls", "../marks", code=1).stderr


def test_a_subfolder_belongs_to_its_project_unless_it_is_a_repository(lab):
    lab.labq("run", "--name", "a", "--", "true")
    lab.write("plain/file", "")
    lab.write("other/.git/HEAD", "")
    for folder in ("plain", "other"):
        lab.labq("run", "--name", folder, "--", "true", cwd=lab.root / folder)
    assert list(lab.runs()) == ["a.1.0", "plain.1.0"]


def test_replaying_a_run_that_worked_in_place_spares_the_project(lab):
    lab.labq("run", "--name", "a", "--in-place", "--", "echo run > figure")
    lab.write("figure", "mine")
    lab.labq("replay", "a", "--into", lab.folder / "again")
    assert (lab.root / "figure").read_text() == "mine"
    assert (lab.folder / "again/code/project/figure").read_text() == "run\n"


def test_an_edit_in_mid_sweep_is_pointed_out(lab):
    lab.write("job.sh", GATED)
    lab.labq("run", "--name", "a", "--detach", "--", "sh", "job.sh")
    lab.write("job.sh", "true")
    message = lab.labq("run", "--name", "a", "--detach", "--", "sh", "job.sh").stderr
    assert "labq cancel a" in message and "Changed since: job.sh" in message


def test_ignored_data_is_linked_and_other_ignored_paths_get_a_hint(lab):
    lab.write(".gitignore", "data/\ncache/\n")
    lab.write("data/a.txt", "data\n")
    lab.write("cache/b.txt", "cache\n")
    command = ["--name", "a", "--", "cat", "data/a.txt", "cache/b.txt"]
    assert "--link cache" in lab.labq("run", *command, code=1).stderr
    lab.labq("run", "--link", "cache", *command)
    assert lab.labq("logs", "a").stdout == "data\ncache\n"
    assert list((lab.root / ".labq/snapshots").rglob("*.txt")) == []
    assert lab.runs()["a.1.0"]["stale"] is None


def test_a_command_starts_where_it_was_typed(lab):
    lab.describe("[data.words]\npath = 'words.txt'\n[env]\nvars = { WORDS = '{data.words}' }")
    lab.write("words.txt", "shared\n")
    lab.write("sub/own.txt", "own\n")
    lab.labq("run", "--name", "a", "--", 'cat own.txt "$WORDS"', cwd=lab.root / "sub")
    assert lab.labq("logs", "a").stdout == "own\nshared\n"


def test_secrets_reach_the_run_and_no_file(lab):
    lab.env["WANDB_API_KEY"] = "hunter2-hunter2"
    lab.labq("run", "--name", "a", "--detach", "--", f"echo ${{#WANDB_API_KEY}}; {GATED}")
    lab.started(1)
    assert until(lambda: lab.labq("logs", "a").stdout) == "15\n"
    files = [path for path in below(lab.folder, "*") if path.is_file()]
    assert [path for path in files if b"hunter2-hunter2" in path.read_bytes()] == []


POOL = """
    import multiprocessing, sys

    def square(x):
        return x * x

    def main(params):
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            print(sys.version_info[:2], pool.map(square, params["xs"]))
"""


def test_a_python_job_runs_in_the_users_old_interpreter_and_starts_a_pool(lab, old_python):
    lab.write("pkg/job.py", POOL)
    lab.describe("[jobs.a]\npython = 'pkg.job:main'\ndefaults = { xs = [2, 3] }")
    lab.env["LABQ_PYTHON"] = old_python
    lab.labq("run")
    assert lab.labq("logs", "a").stdout == "(3, 7) [4, 9]\n"
