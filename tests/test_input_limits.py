"""A file that is huge, or is no plain file, is refused at once: no hang, no abort, no panic."""

import os
import socket
from pathlib import Path

import pytest
from test_results import store

JOB = "[jobs.a]\ncommand = 'true'\n"


def huge(path):
    path.touch()
    os.truncate(path, 8 << 30)


def endless(path):
    path.symlink_to("/dev/zero")


FAULTS = {huge: "over the limit of", os.mkfifo: "is a pipe", endless: "is a device"}
each_fault = pytest.mark.parametrize("make", FAULTS, ids=lambda make: make.__name__)


def replace(path, make):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    make(path)


def capped(lab, *args, code=2):
    """What labq says when it has too little memory to read such a file."""
    return lab.call("sh", "-c", 'ulimit -v 2000000; exec "$@"', "-", lab.binary, *args, code=code)


@each_fault
@pytest.mark.parametrize(
    "name",
    ["labq.toml", "../home/.config/labq/config.toml", ".labqignore", ".gitignore", "a/.gitignore"],
)
def test_a_file_of_settings_is_refused(lab, name, make):
    lab.describe(JOB)
    replace(lab.root / name, make)
    said = capped(lab, "run").stderr
    assert Path(name).name in said and FAULTS[make] in said and "help" in said
    assert not (lab.root / "runs").exists()


def test_a_socket_or_a_folder_is_refused_and_dev_null_is_empty(lab, monkeypatch):
    monkeypatch.chdir(lab.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("labq.toml")
    assert "is a socket" in lab.refusal("run")
    replace(lab.root / "labq.toml", Path.mkdir)
    assert "is a folder" in lab.refusal("run")
    (lab.root / "labq.toml").rmdir()
    lab.env["LABQ_CONFIG"] = "/dev/null"
    lab.labq("run", "--dry-run", "--", "true")


def test_a_pipe_in_place_of_labq_toml_does_not_pass_the_command_to_the_project_above(lab):
    lab.describe(JOB)
    replace(lab.root / "inner/labq.toml", os.mkfifo)
    assert "is a pipe" in lab.refusal("-C", "inner", "run")


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("each = '" + "*a" * 100_000 + "'", "4,096 bytes"),
        ("fetch = '" + "?" * 200_000 + "'", "4,096 bytes"),
        ("each = '" + "{a," * 1000 + "}" * 1000 + "'", "no pattern of files"),
        ("\n".join(f"defaults.p{number} = 1" for number in range(6000)), "5,000 keys"),
        ("k" * 100_000 + " = 1", "4,096 bytes"),
    ],
    ids=["each", "fetch", "nested", "keys", "key"],
)
def test_a_huge_value_is_refused_in_few_words(lab, line, limit):
    lab.describe(f"[jobs.a]\ncommand = 'echo {{inputs}}'\n{line}\n")
    said = lab.refusal("run")
    assert limit in said and len(said) < 6000


@pytest.mark.parametrize("verb", ["check", "import"])
def test_a_batch_script_may_be_a_pipe_only_if_something_writes_to_it(lab, verb):
    os.mkfifo(lab.root / "job.sh")
    assert "nothing writes" in lab.refusal(verb, "job.sh")
    script = r"printf '#!/bin/sh\n#SBATCH --time=5\necho hello\n'"
    lab.call("bash", "-c", f'"$0" {verb} <({script})', lab.binary)


@each_fault
@pytest.mark.parametrize("name", ["hoff_2019-10-25-00-17-00_num0/odd.csv", "param2val.yaml"])
def test_such_a_file_among_the_results_is_named_and_the_rest_counts(lab, name, make):
    store(lab, 1, {"x": 1}, [[1]])
    store(lab, 2, {"x": 2}, [[2]])
    replace(lab.root / "runs/param_001" / name, make)
    result = capped(lab, "results", "-f", "csv", code=0)
    assert Path(name).name in result.stderr and FAULTS[make] in result.stderr
    assert len(result.stdout.splitlines()) == (3 if name.endswith(".csv") else 2)


def test_a_pipe_in_place_of_a_runs_own_files_holds_up_no_command(lab):
    lab.describe(JOB)
    lab.labq("run")
    folder = Path(lab.runs()["a.1.0"]["dir"])
    for name in ("metrics.jsonl", "run.json", "usage.json"):
        replace(folder / name, os.mkfifo)
    assert lab.states() == ["done"]
    for verb in ("results", "logs", "why"):
        lab.labq(verb, code=None)
    assert "is a pipe" in lab.refusal("replay", "a.1.0")


def test_a_huge_manifest_is_refused(lab):
    lab.describe("""
        data.scans = { path = "../scans", rewrite = "list.csv" }
        jobs.a.command = "ls {data.scans}"
    """)
    replace(lab.folder / "scans/list.csv", huge)
    assert "list.csv is over the limit of 1G" in capped(lab, "run").stderr


@each_fault
def test_requirements_are_refused(lab, make):
    lab.describe("env.requirements = 'requirements.txt'\n" + JOB)
    lab.write("requirements.txt", f"-r {lab.folder}/more.txt")
    replace(lab.folder / "more.txt", make)
    assert FAULTS[make] in capped(lab, "run", code=1).stderr


@each_fault
def test_a_report_replaces_no_such_file(lab, make):
    store(lab, 1, {"x": 1}, [[1]])
    replace(lab.folder / "site/index.html", make)
    assert "is no report" in capped(lab, "report", "-o", "../site").stderr
