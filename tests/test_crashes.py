"""Killing each part of labq in mid-sweep, and racing it against itself."""

import json
import random
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import GATED, PATIENCE, is_alive, kill, until

SWEEP = ["run", "--name", "a", "-p", "x=1..6", "-j", "2", "--", f": {{x}}; {GATED}"]
ALL = [f"a.{number}.0" for number in range(1, 7)]


def assert_each_ran_once(lab):
    assert sorted(run for run, _, _ in lab.started()) == ALL == sorted(lab.marked("ended"))
    assert [(run["state"], run["attempts"]) for run in lab.runs().values()] == [("done", 1)] * 6
    assert len(list(lab.root.glob("runs/a/*/*_num*"))) == 6


def test_the_sweep_outlives_its_client(lab):
    client = lab.start(*SWEEP)
    lab.started(2)
    client.kill()
    client.wait()
    lab.open_gate()
    until(lambda: len(list(lab.root.glob("runs/a/*/*_num*"))) == 6)
    assert_each_ran_once(lab)


def test_a_following_client_replaces_a_killed_agent(lab):
    client = lab.start(*SWEEP)
    lab.started(2)
    kill(lab.agent_pid())
    lab.open_gate()
    assert client.wait(PATIENCE) == 0
    assert_each_ran_once(lab)


def test_a_new_agent_takes_on_the_runs_of_a_killed_one(lab):
    client = lab.start(*SWEEP)
    running = lab.started(2)
    agent = lab.agent_pid()
    kill(agent)
    assert lab.agent_pid() != agent
    assert lab.states() == ["running"] * 2 + ["queued"] * 4
    assert all(is_alive(pid) for _, pid, _ in running)
    lab.open_gate()
    assert client.wait(PATIENCE) == 0
    assert_each_ran_once(lab)


def test_runs_that_end_with_no_agent_are_kept(lab):
    lab.labq(*SWEEP[:1], "--detach", *SWEEP[1:])
    running = lab.started(2)
    kill(lab.agent_pid())
    lab.open_gate()
    until(lambda: not any(is_alive(supervisor) for _, _, supervisor in running))
    lab.labq("wait")
    assert_each_ran_once(lab)


# Leaves a mark if another copy of the same run holds the lock.
EXCLUSIVE = (
    'exec 9> "$MARKS/$LABQ_RUN"; flock --nonblock --conflict-exit-code 42 9; '
    '[ $? != 42 ] || echo "$LABQ_RUN" >> "$MARKS/twice"; '
)


def test_a_killed_supervisor_leads_to_no_second_copy(lab):
    command = ["run", "--name", "a", "--detach", "--", f"trap '' TERM; {EXCLUSIVE}{GATED}"]
    lab.labq(*command)
    ((_, first, supervisor),) = lab.started(1)
    kill(supervisor)
    until(lambda: "starting 1 run" in lab.labq(*command).stderr)
    assert not is_alive(first)
    lab.started(2)
    lab.open_gate()
    lab.labq("wait")
    assert lab.marked("twice") == [] and lab.marked("ended") == ["a.1.0"]


def test_a_lost_run_keeps_its_log_and_files(lab):
    lab.labq("run", "--name", "a", "--detach", "--", f"echo said; echo kept > file; {GATED}")
    kill(lab.started(1)[0][2])
    until(lambda: lab.states() == ["lost"])
    assert lab.labq("logs", "a").stdout == "said\n" and lab.saved("a.1.0", "file") == "kept\n"


def test_a_pid_that_was_reused_is_left_alone(lab):
    lab.labq("run", "--name", "a", "--detach", "--", GATED)
    ((_, _, supervisor),) = lab.started(1)
    lab.kill_everything()
    # The journal now names the pid of a stranger, as it would once pids have come round.
    stranger = subprocess.Popen(["sleep", "300"], env=lab.env, start_new_session=True)
    journal = lab.root / ".labq/ledger/000001/journal.jsonl"
    (event,) = map(json.loads, journal.read_text().splitlines())
    recorded = event["change"]["started"]["placement"]["supervisor"]
    assert recorded["pid"] == supervisor
    recorded["pid"] = stranger.pid
    journal.write_text(json.dumps(event) + "\n")

    lab.labq("cancel", "--all")
    assert lab.states() == ["lost"] and stranger.poll() is None
    stranger.kill()
    stranger.wait()


def test_after_everything_is_killed_the_next_run_finishes_the_sweep(lab):
    client = lab.start(*SWEEP)
    cut_off = [run for run, _, _ in lab.started(2)]
    lab.kill_everything()
    client.wait()
    lab.open_gate()
    lab.labq(*SWEEP)
    assert lab.states() == ["done"] * 6 and sorted(lab.marked("ended")) == ALL
    assert Counter(run for run, _, _ in lab.started()) == Counter(ALL + cut_off)


def test_a_success_that_a_power_cut_may_have_torn_is_done_again(lab):
    lab.labq("run", "--name", "a", "--detach", "--", f"{GATED}; echo whole > {{out}}/model")
    lab.started(1)
    attempt = Path(lab.runs()["a.1.0"]["dir"])
    lab.kill_everything()
    # As the disk may look afterwards: the record has reached it, and the model has not.
    record = json.loads((attempt / "run.json").read_text())
    (attempt / "run.json").write_text(json.dumps({**record, "exit": {"ending": "success"}}))
    (attempt / "saves/model").touch()
    journal = lab.root / ".labq/ledger/000001/journal.jsonl"
    journal.write_text(journal.read_text().replace('"boot":"', '"boot":"earlier-'))

    lab.open_gate()
    lab.labq("wait")
    assert lab.saved("a.1.0", "model") == "whole\n" and lab.runs()["a.1.0"]["attempts"] == 2


def test_a_new_agent_takes_secrets_from_the_same_project_only(lab):
    lab.env.update(API_KEY="mine", DB_PASSWORD="once", MAX_TOKENS="512")
    lab.describe("env.secrets = ['API_KEY']")
    job = f'{GATED}; echo "$API_KEY $MAX_TOKENS $DB_PASSWORD"'
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--detach", "--", job)
    lab.started(1)
    kill(lab.agent_pid())
    del lab.env["DB_PASSWORD"], lab.env["MAX_TOKENS"]
    lab.open_gate()
    elsewhere = lab.call("env", "API_KEY=other", lab.binary, "agent", "status", cwd=lab.marks)
    assert "secret variables" in elsewhere.stdout
    lab.labq("wait")
    assert lab.labq("logs", "a.1.1").stdout == "mine 512 once\n"


@pytest.mark.parametrize(("place", "said"), [("moved", "/moved"), (".Trash", "is not there")])
def test_renaming_the_project_for_a_moment_ends_no_run(lab, place, said):
    lab.labq("run", "-r", "2", "-j", "1", "--detach", "--", GATED)
    lab.started(1)
    moved = lab.root.rename(lab.folder / place)
    until(lambda: said in lab.labq("agent", "status", cwd=lab.marks).stdout)
    moved.rename(lab.root)
    lab.open_gate()
    lab.labq("wait")
    assert len(lab.started()) == 2


def test_the_queue_outlives_labq_home(lab):
    lab.labq(*SWEEP[:1], "--detach", *SWEEP[1:])
    lab.started(2)
    lab.kill_everything()
    lab.call("rm", "-r", lab.env["LABQ_HOME"])
    lab.open_gate()
    lab.labq(*SWEEP)
    assert lab.states() == ["done"] * 6 and sorted(lab.marked("ended")) == ALL


def test_submissions_at_once_run_each_run_once(lab):
    lab.open_gate()
    clients = [lab.start(*SWEEP) for _ in range(4)]
    assert [client.wait(PATIENCE) for client in clients] == [0] * 4
    assert_each_ran_once(lab)


def test_kills_at_any_moment_never_double_or_drop_a_result(lab):
    result = f"{lab.root}/runs/a/param_$(printf %03d {{x}})/*_num0"
    job = EXCLUSIVE + f'[ ! -e {result} ] || echo {{x}} >> "$MARKS/twice"; '
    job += 'echo {x} > {out}/x; echo {x} >> "$MARKS/ran"'
    command = ["run", "--name", "a", "-p", "x=1..300", "-j", "2", "--", job]
    chance = random.Random(0)
    for progress in range(20, 300, 20):
        client = lab.start(*command)
        until(lambda: len(lab.marked("ran")) >= progress or client.poll() is not None)  # noqa: B023
        pids = lab.processes()
        kill(*chance.sample(pids, chance.randint(0, len(pids))))
        client.kill()
        client.wait()
    until(lambda: lab.labq(*command, code=None).returncode == 0)

    assert lab.marked("twice") == []
    saved = [int(path.read_text()) for path in lab.root.glob("runs/a/*/*_num*/saves/x")]
    assert sorted(saved) == list(range(1, 301)) and lab.states() == ["done"] * 300
