"""A local sweep goes on when its machine or its project gets another name."""

import json
import subprocess
from pathlib import Path

import pytest
from harness import GATED, kill, unavailable, until


def on_host_named(lab, name):
    """Has later commands run with this host name. Those that run already keep theirs."""
    start = ["unshare", "--map-current-user", "--keep-caps", "--uts"]
    if Path("/proc/self").stat().st_uid == 0:
        start = ["unshare", "--uts"]
    if subprocess.run([*start, "true"], capture_output=True).returncode:
        unavailable("needs user namespaces")
    rename = "import os, socket, sys; _, name, *words = sys.argv; socket.sethostname(name); "
    rename += "os.execvp(words[0], words)"
    lab.wrap = lambda command: [*start, "python3", "-c", rename, name, *command]


def test_runs_stay_known_when_the_host_name_changes(lab):
    """S14."""
    on_host_named(lab, "at-home")
    lab.labq("run", "--name", "a", "-r", "3", "-j", "2", "--detach", "--", GATED)
    lab.started(2)
    agent = lab.agent_pid()
    on_host_named(lab, "at-work")
    assert lab.states() == ["running", "running", "queued"] and lab.agent_pid() == agent
    lab.labq("cancel", "a.1.0")
    lab.open_gate()
    lab.labq("wait", code=1)
    assert lab.states() == ["cancelled", "done", "done"] and len(lab.started()) == 3


@pytest.mark.parametrize("other", ["the machine after a restart", "another machine", "a container"])
def test_after_a_restart_a_queue_goes_only_to_its_own_machine(lab, other):
    """S14. The mark of the machine is edited, in place of a restart."""
    on_host_named(lab, "at-home")
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--detach", "--", GATED)
    lab.started(1)
    lab.kill_everything()
    path = Path(lab.env["LABQ_HOME"], "hosts/at-home/machine.json")
    mark = json.loads(path.read_text()) | {"boot": "earlier"}
    if other != "a container":
        mark["kernel_boot"] = "earlier"
    if other == "another machine":
        mark["id"] = "other"
    path.write_text(json.dumps(mark))
    on_host_named(lab, "at-work")
    lab.open_gate()
    # A machine without an id, or with its home on a network, cannot be sure.
    if other == "the machine after a restart" and mark["id"]:
        until(lambda: lab.states() == ["lost", "done"])
    else:
        assert lab.states() == ["unknown"] * 2


def rename(lab):
    old, lab.root = lab.root, lab.root.rename(lab.root.with_name("renamed"))
    return old


def test_a_sweep_goes_on_in_a_renamed_project_with_no_command(lab):
    """S14."""
    lab.write("data/rows", "1 2\n")
    lab.write("tools/tool", "#!/bin/sh\necho tool").chmod(0o755)
    lab.env["PATH"] = f"{lab.root}/tools:{lab.env['PATH']}"
    lab.describe(f"""
        data.rows.path = "data"
        jobs.relative.command = '''{GATED}; echo $LABQ_ATTEMPT > said'''
        jobs.absolute.command = '''{GATED}; cat {{data.rows}}/rows > {{out}}/said'''
        [jobs.remaking]
        command = '''{GATED}; mkdir -p {{out}}; echo $LABQ_ATTEMPT > {{out}}/said'''
        [jobs.resuming]
        command = '''echo $LABQ_ATTEMPT >> kept; {GATED}; cp kept {{out}}/said'''
        resume = true
        [jobs.later]
        command = "(tool; cat {{after.relative}}/*/said data/rows) > {{out}}/said; touch $MARKS/end"
        after = ["relative", "absolute", "remaking", "resuming"]
    """)
    lab.labq("run", "-j", "4", "--detach")
    lab.started(4)
    old = rename(lab)
    lab.open_gate()
    until((lab.marks / "end").exists)
    lab.labq("wait")
    assert {run: lab.saved(run, "said") for run in lab.runs()} == {
        "relative.1.0": "1\n",
        "absolute.1.0": "1 2\n",
        "remaking.1.0": "2\n",
        "resuming.1.0": "1\n2\n",
        "later.1.0": "tool\n1\n1 2\n",
    }
    saves = Path(lab.runs()["relative.1.0"]["dir"], "saves")
    assert [path.name for path in saves.iterdir()] == ["said"] and not old.exists()
    (stray,) = lab.root.glob(".labq/attempts/remaking*/written-to-old-path/saves/said")
    assert stray.read_text() == "1\n"


@pytest.mark.parametrize("agent", ["alive", "dead"])
def test_the_runs_of_a_renamed_project_can_be_cancelled_and_those_of_a_copy_cannot(lab, agent):
    """S14."""
    lab.labq("run", "--name", "a", "-r", "3", "-j", "2", "--detach", "--", GATED)
    lab.started(2)
    if agent == "dead":
        kill(lab.agent_pid())
    rename(lab)
    assert lab.states() == ["running", "running", "queued"]
    lab.labq("cancel", "a.1.0")
    lab.started(3)
    lab.call("sh", "-c", "mkdir ../copy; tar -c . | tar -C ../copy -x", code=None)
    copy = json.loads(lab.labq("status", "--json", cwd=lab.folder / "copy").stdout)["runs"]
    assert [run["state"] for run in copy] == ["cancelled", "unknown", "unknown"]
    lab.open_gate()
    lab.labq("wait", code=1)
    assert lab.states() == ["cancelled", "done", "done"] and len(lab.started()) == 3


def test_renaming_in_the_middle_of_many_short_runs_loses_none(lab):
    """S14."""
    job = 'echo {x} > {out}/x; echo {x} >> "$MARKS/ran"'
    lab.labq("run", "--name", "a", "-p", "x=1..200", "-j", "2", "--detach", "--", job)
    for count in (20, 70, 120):
        until(lambda count=count: len(lab.marked("ran")) >= count)
        lab.root = lab.root.rename(lab.root.with_name(f"after-{count}"))
    lab.labq("wait")
    saved = [int(path.read_text()) for path in lab.root.glob("runs/a/*/*_num*/saves/x")]
    assert sorted(saved) == list(range(1, 201))
