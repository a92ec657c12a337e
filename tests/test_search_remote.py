"""Searches on lab hosts and on Slurm, which must go on with the laptop off."""

import pytest
from bed import on_slurm
from harness import until
from searching import TRAIN, assert_has_spent, describe, drawn, ended_configurations, observations

BUDGET = 12


def hold_runs(bed):
    holds = [bed.marks / f"hold-{number + 1}" for number in range(BUDGET)]
    for hold in holds:
        hold.touch()
    return holds


def cut_power_with_the_laptop_off(bed, target):
    """Lets four runs end, and cuts the power under the next. Returns its host and its victims."""
    describe(bed.alice, f"budget = {BUDGET}, stop_early = true", more="time = '5m'\ncpus = 1")
    holds = hold_runs(bed)
    bed.alice.labq("run", "--on", target, "--detach")
    bed.control("stop", "laptop")
    # A search of this size does four runs at once.
    for run, *_ in bed.started(4):
        (bed.marks / f"hold-{run.split('.')[1]}").unlink()
    held = bed.started(8)[4:]
    host = held[0][1]
    bed.control("stop", host)
    for hold in holds:
        hold.unlink(missing_ok=True)
    return host, {run for run, own, *_ in held if own == host}


def assert_ends_with_its_budget(bed, target, victims):
    alice = bed.alice
    bed.control("start", "laptop")
    alice.labq("wait")
    assert {id for id, run in alice.runs().items() if run["attempts"] > 1} == victims
    assert_has_spent(alice, BUDGET)
    assert "Nothing to start" in alice.labq("run", "--on", target).stderr


@on_slurm
def test_a_search_on_slurm_spends_its_budget_through_a_power_cut(bed):
    bed.alice.cluster()
    node, victims = cut_power_with_the_laptop_off(bed, "c")
    # The controller does so by itself after five minutes.
    bed.as_root("ctl", "scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=off")
    bed.control("start", node)
    until(lambda: len(ended_configurations(bed.home("login"))) == BUDGET)
    assert_ends_with_its_budget(bed, "c", victims)


@pytest.mark.bed(HOSTS="lab1 lab2", CRON=1)
def test_a_search_on_a_drive_spends_its_budget_through_a_power_cut(bed):
    bed.alice.target(["lab1", "lab2"], f"drive = '{bed.drive}'", "slots = 2")
    host, victims = cut_power_with_the_laptop_off(bed, "lab")
    # The other host does the rest, and leaves alone what might still be running.
    until(lambda: len(ended_configurations(bed.drive)) == BUDGET - len(victims))
    assert len(bed.started()) == BUDGET
    bed.control("start", host)
    until(lambda: len(ended_configurations(bed.drive)) == BUDGET)
    assert_ends_with_its_budget(bed, "lab", victims)


@pytest.mark.bed(HOSTS="lab1 lab2")
def test_hosts_without_a_drive_learn_from_each_other_when_a_client_looks(bed):
    alice, hosts = bed.alice, ["lab1", "lab2"]
    alice.target(hosts, "slots = 1")
    describe(alice, f"budget = {BUDGET}, stop_early = true")
    holds = hold_runs(bed)
    alice.labq("run", "--on", "lab", "--detach")
    for hold in holds[:4]:
        hold.unlink()
    until(lambda: len(bed.started()) == 6)
    assert [len(ended_configurations(bed.home(host))) for host in hosts] == [2, 2]

    alice.labq("status")
    assert [ended_configurations(bed.home(host)) for host in hosts] == [{1, 2, 3, 4}] * 2
    assert len({it["config"] for it in observations(alice.root)}) == 6
    for hold in holds[4:]:
        hold.unlink()
    alice.labq("wait")
    assert_has_spent(alice, BUDGET)


@pytest.mark.field
@pytest.mark.bed(HOSTS="lab1 lab2")
def test_a_failure_on_a_bad_host_is_not_held_against_its_values(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2"], f"drive = '{bed.drive}'", "slots = 1")
    describe(alice, "budget = 6")
    alice.write("train.sh", f"[ $(hostname) = lab1 ] || exit 1\n{TRAIN}")
    holds = hold_runs(bed)
    alice.labq("run", "--on", "lab", "--detach")
    until(lambda: alice.states().count("failed") >= 3)
    for hold in holds:
        hold.unlink()
    alice.labq("wait", code=1)
    assert [found["host"] for found in alice.json("status")["set_aside"]] == ["lab2"]
    values = drawn(alice)
    assert "to try again" in alice.labq("run", "--on", "lab").stderr
    assert alice.states() == ["done"] * 6 and drawn(alice) == values


@pytest.mark.field
@on_slurm
def test_a_search_on_slurm_draws_no_more_while_a_round_waits_for_more_memory(bed):
    alice = bed.alice
    alice.cluster()
    describe(alice, f"budget = {BUDGET}", more="time = '1m'\nmemory = ['1G', '2G']")
    alice.write("train.sh", f"[ $SLURM_MEM_PER_NODE = 2048 ] || kill -9 $$\n{TRAIN}")
    holds = hold_runs(bed)
    alice.labq("run", "--on", "c", "--detach", "-j1")
    bed.control("stop", "laptop")
    until(lambda: observations(bed.home("login")) and not bed.queue())
    assert len({it["config"] for it in observations(bed.home("login"))}) == 4
    bed.control("start", "laptop")
    for hold in holds:
        hold.unlink()
    alice.labq("wait")
    assert alice.states() == ["done"] * BUDGET
