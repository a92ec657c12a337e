"""What every kind of target must do alike. A new kind joins `TARGETS`."""

import json
import re
from collections import Counter

import pytest
from bed import HELD, on_slurm
from harness import PATIENCE, until
from test_code import AWKWARD

TARGETS = {
    "local": lambda bed: "[targets.local]\nmax_full = 100\nslots = 2",
    # The two hosts with the most awkward shells.
    "ssh": lambda bed: "[targets.lab]\nhosts = ['csh', 'noisy']\nmax_full = 100\nslots = 1",
    "ssh with a drive": lambda bed: TARGETS["ssh"](bed) + f"\ndrive = '{bed.drive}'",
    "slurm": lambda bed: "[targets.lab]\nslurm = 'login'\nslots = 2",
}
MARKS = {"slurm": on_slurm}


@pytest.fixture(params=[pytest.param(name, marks=MARKS.get(name, ())) for name in TARGETS])
def user(request, bed):
    """Has a target on which two runs go at once, and in `run` the words that submit to it."""
    bed.put(bed.alice.folder / ".config/labq/config.toml", TARGETS[request.param](bed))
    bed.alice.run = ["run", "--on", "local" if request.param == "local" else "lab"]
    return bed.alice


def test_values_arrive_byte_for_byte(user):
    values = [*AWKWARD, "bang! !!"]
    user.describe(f"[jobs.a]\ncommand = 'printf %s {{v}} > v'\ngrid.v = {json.dumps(values)}")
    user.labq(*user.run)
    assert [user.saved(run, "v") for run in user.runs()] == values


def test_runs_are_followed_retried_and_cancelled(bed, user):
    job = f'echo "try $LABQ_ATTEMPT"; [ $LABQ_ATTEMPT = 2 ] || exit 3; {HELD}; echo end'
    user.labq(*user.run, "--name", "a", "-r", "4", "--detach", "--retries", "1", "--", job)
    first, second = (run for run, _, _, _ in bed.started(2))
    assert user.labq("logs", first).stdout == "try 2\n"
    assert user.labq("logs", first, "--attempt", "1").stdout == "try 1\n"

    follower = user.start("logs", "-f", first)
    until(lambda: "try 2" in follower.output.read_text())
    user.labq("cancel", "--state", "queued")
    user.labq("cancel", second)
    bed.open_gate()
    assert follower.wait(PATIENCE) == 0
    # On a slow disk, labq also says that it waits for the download that `cancel` has begun.
    followed = re.sub(r"warning: another labq command .*\n", "", follower.output.read_text())
    assert "try 2\nend\n" in followed
    assert Counter(user.states()) == {"done": 1, "cancelled": 3} and bed.ended() == [first]


def test_a_failure_blocks_what_comes_after_and_the_next_run_mends_both(bed, user):
    user.describe("""
        [jobs.first]
        command = "[ {x} = 1 -o -e $MARKS/gate ] || { echo stuck; sleep 60; }; echo {x} > x"
        grid.x = [1, 2]
        [jobs.second]
        command = "cat {after.first}/*/x > all"
        after = "first"
    """)
    message = user.labq(*user.run, "second", "first", "--time", "3s", code=1).stderr
    assert "time limit" in message and "stuck" in message
    assert user.states() == ["done", "failed", "blocked"]
    bed.open_gate()
    user.labq(*user.run)
    assert user.saved("second.1.0", "all") == "1\n2\n"
    assert [run["attempts"] for run in user.runs().values()] == [1, 2, 1]


def test_submissions_at_once_run_each_run_once_with_the_code_of_then(bed, user):
    user.write("job.sh", HELD.replace("{out}", "$LABQ_OUT"))
    clients = [user.start(*user.run, "--name", "a", "-r", "6", "--", "sh job.sh") for _ in range(3)]
    for client in clients:
        until(lambda c=client: "tart" in c.output.read_text() or c.poll() is not None)
        assert client.poll() is None, client.output.read_text()
    user.write("job.sh", "exit 1")
    bed.open_gate()
    for client in clients:
        assert client.wait(PATIENCE) == 0, client.output.read_text()
    assert sorted(bed.ended()) == list(user.runs()) == [f"a.1.{rep}" for rep in range(6)]


def test_results_are_redone_through_the_trash(user):
    command = [*user.run, "--name", "a", "--rerun", "stale", "--", "cp word said"]
    for word in ("old", "new"):
        user.write("word", word)
        user.labq(*command)
        assert user.saved("a.1.0", "said") == word
    user.labq("restore", "--replace")
    assert user.saved("a.1.0", "said") == "old"


def test_a_run_resumes_in_its_own_folders_after_time_is_raised(user):
    user.describe("""
        [jobs.a]
        command = "echo $PWD {out} | tee -a trail >> {out}/trail; [ $LABQ_ATTEMPT = 2 ] || sleep 60"
        resume = true
    """)
    assert "goes on from there" in user.labq(*user.run, "--time", "2s", code=1).stderr
    assert "Resuming a.1.0" in user.labq(*user.run, "--time", "1m").stderr
    for name in ("trail", "trail.1"):
        first, second = user.saved("a.1.0", name).splitlines()
        assert first == second
