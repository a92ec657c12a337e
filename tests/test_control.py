"""Watching, cancelling, removing and restoring."""

import os
import pty
import signal
import subprocess
import termios
from pathlib import Path

import pytest
from harness import GATED, PATIENCE, is_alive, until


def test_logs_follow_a_run_from_the_queue_to_its_end(lab):
    lab.labq("run", "--name", "a", "-r2", "-j1", "--detach", "--", f"echo one; {GATED}; echo two")
    lab.started(1)
    running, queued = lab.start("logs", "-f", "a.1.0"), lab.start("logs", "-f", "a.1.1")
    until(lambda: "one" in running.output.read_text() and "queued" in queued.output.read_text())
    lab.open_gate()
    for follower in (running, queued):
        assert follower.wait(PATIENCE) == 0
        assert "one\ntwo\n" in follower.output.read_text()


def test_ctrl_c_stops_following_and_nothing_else(lab):
    client = lab.start("run", "--", GATED)
    lab.started(1)
    until(lambda: "starting" in client.output.read_text())
    client.send_signal(signal.SIGINT)
    assert client.wait(PATIENCE) == 130
    assert "labq cancel --all" in client.output.read_text()
    lab.open_gate()
    lab.labq("wait")
    assert lab.states() == ["done"]


def test_cancel_stops_the_named_runs_and_the_next_run_starts_them_again(lab):
    command = ["run", "--name", "a", "-r", "4", "-j", "2", "--detach", "--", GATED]
    lab.labq(*command)
    pids = {run: pid for run, pid, _ in lab.started(2)}
    lab.labq("cancel", "a.1.0", "a.1.3")
    assert not is_alive(pids["a.1.0"]) and is_alive(pids["a.1.1"])
    lab.started(3)
    assert lab.states() == ["cancelled", "running", "running", "cancelled"]
    lab.labq("cancel", code=2)
    lab.labq("cancel", "--all")
    assert lab.states() == ["cancelled"] * 4

    lab.open_gate()
    lab.labq(*command)
    lab.labq("wait")
    assert lab.states() == ["done"] * 4


def test_a_cancel_that_comes_with_the_start_is_heeded(lab):
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--detach", "--", GATED)
    ((_, _, supervisor),) = lab.started(1)
    # The stopped supervisor gets its next run and that run's cancel in one piece.
    agent = lab.agent_pid()
    os.kill(agent, signal.SIGSTOP)
    lab.open_gate()
    until(lambda: list(lab.root.glob("runs/a/*/*_num0")))
    (lab.marks / "gate").unlink()
    os.kill(supervisor, signal.SIGSTOP)
    os.kill(agent, signal.SIGCONT)
    until(lambda: lab.states("a.1.1") == ["running"])
    client = lab.start("cancel", "a.1.1")
    until(lambda: "stopping" in lab.labq("status").stdout)
    os.kill(supervisor, signal.SIGCONT)
    assert client.wait(PATIENCE) == 0 and lab.states() == ["done", "cancelled"]


STUBBORN = """
    import os, signal, subprocess, sys, time
    if len(sys.argv) == 1:
        # The grandchild has its own session, no parent, and none of the run's variables.
        subprocess.run([sys.executable, __file__, os.environ["MARKS"]], env={})
    elif os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with open(sys.argv[1] + "/stubborn", "w") as file:
            print(os.getpid(), file=file)
    else:
        sys.exit()
    time.sleep(300)
"""


def test_cancel_ends_a_grandchild_that_hides_and_ignores_term(lab):
    lab.write("stubborn.py", STUBBORN)
    bystander = subprocess.Popen(["sleep", "300"], env=lab.env)
    lab.labq("run", "--name", "a", "--detach", "--", "python3", "stubborn.py")
    lab.labq("run", "--name", "b", "-j", "2", "--detach", "--", GATED)
    (grandchild,) = until(lambda: lab.marked("stubborn"))
    ((_, neighbour, _),) = lab.started(1)

    lab.labq("cancel", "a")
    assert not is_alive(grandchild)
    assert is_alive(neighbour) and bystander.poll() is None
    assert lab.states() == ["cancelled", "running"]
    bystander.kill()
    bystander.wait()


def test_what_a_run_leaves_running_is_ended_before_it_is_done(lab):
    lab.labq("run", "--", 'setsid sleep 300 & echo $! > "$MARKS/left"')
    assert not is_alive(lab.marked("left")[0])


def test_removed_runs_come_back_whole(lab):
    command = [
        "run",
        "--name",
        "a",
        "-p",
        "x=1,2",
        "-r",
        "2",
        "--",
        "echo {x} {rep} > f; [ {x} = 1 ]",
    ]
    lab.labq(*command, code=1)
    before = lab.runs()
    lab.labq("rm", "runs/a/param_001")
    lab.labq("rm", "--state", "failed")
    assert lab.runs() == {} and os.listdir(lab.root / "runs/a") == []

    lab.labq("restore")
    assert list(lab.runs()) == ["a.2.0", "a.2.1"]
    lab.labq("restore", "a.1")
    assert lab.runs() == before and lab.saved("a.1.1", "f") == "1 1\n"
    assert lab.json("trash")["runs"] == []


def test_restoring_never_overwrites_a_newer_result(lab):
    command = ["run", "--name", "a", "--", 'cat "$MARKS/word" > word']
    (lab.marks / "word").write_text("old")
    lab.labq(*command)
    (lab.marks / "word").write_text("new")
    lab.labq(*command[:1], "--rerun", "all", *command[1:])
    assert "--replace" in lab.refusal("restore")
    for word in ("old", "new"):
        lab.labq("restore", "--replace")
        assert lab.saved("a.1.0", "word") == word
    lab.labq("trash", "--empty")
    assert "nothing" in lab.refusal("restore")


def test_a_live_run_is_not_removed(lab):
    lab.labq("run", "--name", "a", "--detach", "--", GATED)
    assert "labq cancel a.1.0" in lab.refusal("rm", "a")


def test_runs_of_another_queue_are_unknown_until_they_are_given_up(lab):
    command = ["run", "--name", "a", "--detach", "--", GATED]
    lab.labq(*command)
    ((_, first, _),) = lab.started(1)
    elsewhere = ["env", f"LABQ_HOME={lab.folder}/other-home", lab.binary]
    assert "unknown" in lab.call(*elsewhere, "status").stdout
    assert "Nothing to start" in lab.call(*elsewhere, *command).stderr
    assert "--force" in lab.call(*elsewhere, "cancel", "--all", code=1).stderr
    lab.call(*elsewhere, "cancel", "--all", "--force")
    until(lambda: not is_alive(first))
    assert lab.states() == ["cancelled"]


def test_stopping_the_agent_harms_no_run(lab):
    assert lab.agent_pid() is None
    lab.labq("run", "-r", "2", "-j", "1", "--detach", "--", GATED)
    lab.started(1)
    pid = lab.agent_pid()
    assert lab.json("agent", "stop") == {"pid": pid} and not is_alive(pid)
    lab.open_gate()
    lab.labq("wait")
    assert len(lab.started()) == 2 and lab.states() == ["done"] * 2


def test_a_terminal_gets_a_bar_and_a_pipe_gets_plain_lines(lab):
    piped = lab.labq("run", "--name", "piped", "-r", "2", "--", "true").stderr
    assert "[2/2] done piped.1." in piped and "\x1b" not in piped

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [lab.binary, "run", "--name", "seen", "-r", "2", "-j", "2", "--", GATED]
    client = subprocess.Popen(
        command, cwd=lab.root, env={**lab.env, "TERM": "xterm"}, stderr=theirs
    )
    os.set_blocking(ours, False)
    with open(ours, "rb", buffering=0) as terminal:
        screen = bytearray()
        until(lambda: screen.extend(terminal.read() or b"") or b"2 running" in screen)
        lab.open_gate()
        until(lambda: screen.extend(terminal.read() or b"") or b"Results are in" in screen)
        assert client.wait(PATIENCE) == 0
    os.close(theirs)
    assert "░".encode() in screen and b"[2/2]" not in screen


def test_bash_completes_verbs_and_flags(lab):
    script = """
        source <(labq completions bash)
        COMP_WORDS=(labq run --rer) COMP_CWORD=2; _labq labq --rer run; echo "${COMPREPLY[@]}"
        COMP_WORDS=(labq w) COMP_CWORD=1; _labq labq w labq; echo "${COMPREPLY[@]}"
    """
    flags, verbs = lab.call("bash", "-c", script).stdout.splitlines()
    assert flags == "--rerun" and sorted(verbs.split()) == ["wait", "web", "why"]


@pytest.mark.parametrize("verb", ["status", "logs"])
def test_verbs_work_from_a_subfolder_and_into_a_closed_pipe(lab, verb):
    lab.labq("run", "--", "seq", "100000")
    folder = Path(next(iter(lab.runs().values()))["dir"])
    piped = lab.call("bash", "-o", "pipefail", "-c", f"labq {verb} | head -n 1", cwd=folder)
    assert piped.stdout and "error" not in piped.stderr
