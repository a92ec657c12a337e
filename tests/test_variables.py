"""The submitter's variables reach the runs, and none stands in a file, whatever its name."""

from pathlib import Path

from bed import HELD
from harness import GATED, kill, until
from test_environments import files_with

NAMES = ["MYSQL_PWD", "GITHUB_PAT", "OPENAI_API_KEY2", "AUTHORIZATION", "FAVOURITE_COLOUR"]
VALUES = {name: f"hush-{name.lower()}" for name in NAMES}


def forget_as_a_restart_does(lab):
    lab.kill_everything()
    for pad in Path(lab.env["LABQ_RUNTIME_DIR"]).glob("*.pad"):
        pad.unlink()


def test_no_value_stands_in_a_file_and_all_outlast_the_agent(lab):
    lab.env |= VALUES
    job = f"{GATED}; env | grep -c =hush"
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--detach", "--", job)
    lab.started(1)
    runtime = Path(lab.env["LABQ_RUNTIME_DIR"])
    assert not any(files_with(value, lab.folder, runtime) for value in VALUES.values())
    kill(lab.agent_pid())
    lab.env = {name: value for name, value in lab.env.items() if name not in VALUES}
    lab.open_gate()
    lab.labq("wait")
    assert lab.labq("logs", "a.1.1").stdout == "5\n"
    until(lambda: not list(runtime.glob("*.pad")))


def test_no_value_of_a_hosts_own_variables_stands_in_a_file(bed):
    alice = bed.alice
    alice.target(["lab1"], "activate = 'export MYSQL_PWD=$(echo hsuh-hsuh | rev)'")
    alice.labq("run", "--on", "lab", "--name", "a", "-d", "--", f"echo ${{#MYSQL_PWD}}; {HELD}")
    bed.started(1)
    assert not files_with("hush-hush", bed.home("lab1"), bed.home("laptop"))
    bed.open_gate()
    alice.labq("wait")
    assert alice.labq("logs", "a").stdout == "9\n"


def test_after_a_restart_runs_wait_for_a_variable_that_their_code_reads(lab):
    lab.write("job.py", "import os; print(os.environ.get('RATE', 'default'))")
    lab.env |= {"RATE": "0.1", "UNUSED": "x"}
    lab.labq("run", "--name", "a", "--retries", "1", "-d", "--", f"{GATED}; python3 job.py")
    lab.started(1)
    forget_as_a_restart_does(lab)
    del lab.env["RATE"], lab.env["UNUSED"]
    lab.open_gate()
    until(lambda: "its runs use RATE, whose" in lab.labq("status").stderr)
    assert len(lab.started()) == 1
    lab.env["RATE"] = "0.1"
    lab.labq("wait")
    note, said = lab.labq("logs", "a").stdout.splitlines()
    assert "UNUSED" in note and said == "0.1"
