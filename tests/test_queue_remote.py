"""Steering the queue on lab hosts and on Slurm."""

import pytest
from bed import HELD, on_slurm
from harness import PATIENCE, until

either_lab = pytest.mark.parametrize("has_drive", [False, True], ids=["assigned", "drive"])
NOTE = 'echo "$LABQ_RUN $(hostname)" >> $MARKS/ended'


def two_hosts(bed, has_drive, *lines):
    drive = [f"drive = '{bed.drive}'"] if has_drive else []
    bed.alice.target(["lab1", "lab2"], "slots = 1", *drive, *lines)
    return bed.alice


def describe(user, command, *lines, target="lab"):
    job = ["[jobs.a]", f"command = '''{command}'''", f"target = '{target}'", *lines]
    user.describe("\n".join(job))


def attempts_on(bed, host):
    return bed.ended().count(host)


@either_lab
def test_queued_runs_take_new_resources_and_go_to_the_host_that_has_them(bed, has_drive):
    alice = two_hosts(bed, has_drive)
    describe(alice, HELD, "reps = 6")
    alice.labq("run", "-d")
    bed.started(2)
    assert "fits no host" in alice.refusal("run", "-d", "--gpu-model", "h100")
    assert "for 4 queued runs" in alice.labq("run", "-d", "--gpu-memory", "20G").stderr
    bed.open_gate()
    assert [(host, gpus) for _, host, _, gpus in bed.started(6)[2:]] == [("lab1", "1")] * 4
    alice.labq("wait")


@pytest.mark.field
@either_lab
def test_a_retry_goes_to_the_other_host(bed, has_drive):
    alice = two_hosts(bed, has_drive)
    describe(alice, f"{NOTE}; echo try $LABQ_ATTEMPT; test $LABQ_ATTEMPT = 2", "retries = 1")
    alice.labq("run")
    assert attempts_on(bed, "lab1") == attempts_on(bed, "lab2") == 1
    run = alice.runs()["a.1.0"]
    assert (run["attempts"], run["host"]) == (2, bed.ended()[-1])
    (log,) = alice.root.glob(".labq/attempts/*_a1/output.log")
    assert log.read_text() == "try 1\n"


@pytest.mark.field
@either_lab
def test_a_host_on_which_runs_keep_failing_is_set_aside_and_named(bed, has_drive):
    alice = two_hosts(bed, has_drive)
    describe(alice, f"{NOTE}; test $(hostname) = lab1; sleep 0.2", "reps = 30")
    assert "lab2 is set aside for a" in alice.labq("run", code=1).stderr
    # One more run tries the host again, after eight have succeeded elsewhere.
    assert alice.states().count("failed") == attempts_on(bed, "lab2") in (3, 4)
    assert [found["host"] for found in alice.json("status")["set_aside"]] == ["lab2"]
    alice.labq("run")


def test_on_a_drive_the_hosts_see_to_that_with_the_laptop_off(bed):
    alice = two_hosts(bed, True)
    command = f"test $(hostname) = lab1; {HELD}"
    describe(alice, command, "reps = 12", "retries = 1")
    alice.labq("run", "-d")
    bed.control("stop", "laptop")
    bed.open_gate()
    until(lambda: len(bed.ended()) == 12)
    bed.control("start", "laptop")
    alice.labq("wait")
    assert sum(run["attempts"] for run in alice.runs().values()) <= 12 + 4


@pytest.mark.field
def test_a_host_retries_rather_than_stand_idle_and_the_run_keeps_its_chance_elsewhere(bed):
    alice = two_hosts(bed, True)
    # The run on lab2 fails only once lab1 is busy with the other.
    wait = "until [ -s $MARKS/started ]; do sleep 0.1; done"
    command = f"if [ $(hostname) = lab2 ]; then {wait}; {NOTE}; exit 1; fi; {HELD}"
    describe(alice, command, "reps = 2", "retries = 1")
    alice.labq("run", "-d")
    until(lambda: attempts_on(bed, "lab2") == 2 and "queued" in alice.states())
    bed.open_gate()
    alice.labq("wait")
    assert sorted(run["attempts"] for run in alice.runs().values()) == [1, 3]


@pytest.mark.field
@either_lab
def test_max_failures_counts_all_hosts(bed, has_drive):
    alice = two_hosts(bed, has_drive)
    describe(alice, f"test $(hostname) = lab1; {HELD}", "reps = 10", "max_failures = 2")
    client = alice.start("run")
    until(lambda: "queued" not in (states := alice.states()) and len(states) == 10)
    bed.open_gate()
    assert client.wait(PATIENCE) == 1
    assert alice.states().count("failed") == 2 and alice.states().count("cancelled") >= 7


def hold_cluster(bed):
    bed.administer("scontrol update partition=main state=down")
    bed.alice.cluster()
    return lambda: bed.administer("scontrol update partition=main state=up")


@on_slurm
def test_new_resources_replace_the_slurm_jobs_that_wait(bed):
    alice, release = bed.alice, hold_cluster(bed)
    command = "echo $SLURM_MEM_PER_NODE > {out}/got"
    describe(alice, command, "reps = 2", "memory = '1G'", "time = '2m'", target="c")
    alice.write("labq.toml", f"{(alice.root / 'labq.toml').read_text()}\n{LATER}")
    alice.labq("run", "-d")
    assert "--mem" in alice.refusal("run", "a", "-d", "--memory", "9T")
    assert "memory 3G (was 1G)" in alice.labq("run", "a", "-d", "--memory", "3G").stderr
    assert {line for line in bed.queue("%j %m") if line.startswith("a")} == {"a 3G"}
    release()
    alice.labq("wait")
    assert alice.saved("a.1.1", "got") == "3072\n" and alice.states("b") == ["done"]


@pytest.mark.field
@on_slurm
def test_revised_runs_share_their_slots_with_those_that_are_running(bed):
    alice = bed.alice
    alice.cluster()
    describe(alice, HELD, "reps = 6", "time = '5m'", target="c")
    alice.labq("run", "-d", "-j2")
    bed.started(2)
    assert "for 4 queued runs" in alice.labq("run", "-d", "-j3").stderr
    bed.started(3)
    waiting = [line for line in bed.queue("%T %r") if line.startswith("PENDING")]
    assert bed.queue("%T").count("RUNNING") == 3 and "PENDING Dependency" in waiting
    # The new worker is still held when the old ones end, and then all three slots are used again.
    for run, *_ in bed.started()[:2]:
        bed.open_gate(f"alice-{run}")
    bed.started(5)
    assert bed.queue("%T").count("RUNNING") == 3
    bed.open_gate()
    alice.labq("wait")


LATER = "[jobs.b]\ncommand = 'true'\nafter = 'a'\ntarget = 'c'\ntime = '1m'"


@pytest.mark.field
@on_slurm
def test_priority_orders_slurm_jobs_across_projects(bed):
    alice, release = bed.alice, hold_cluster(bed)
    # Only one of them fits at a time.
    sweep = ["run", "-d", "--on", "c", "--cpus", "16", "--time", "1m", "--name"]
    bed.administer("scontrol update node=n2 state=drain reason=test")
    for name, priority in [("usual", "0"), ("last", "-5"), ("urgent", "10")]:
        if name == "urgent":
            alice.root = alice.folder / "other"
            alice.describe("")
        alice.labq(*sweep, name, "--priority", priority, "--", HELD)
    bed.open_gate()
    release()
    assert [run for run, *_ in bed.started(3)] == ["urgent.1.0", "usual.1.0", "last.1.0"]


@pytest.mark.field
@on_slurm
def test_runs_that_run_out_get_larger_slurm_jobs_with_the_laptop_off(bed):
    alice, release = bed.alice, hold_cluster(bed)
    command = (
        "test {x} != large -o $SLURM_MEM_PER_NODE = 2048 || kill -9 $$; "
        "test {x} != slow -o $LABQ_ATTEMPT = 2 || sleep 600; "
        "echo {x}-$SLURM_MEM_PER_NODE >> $MARKS/ended"
    )
    lines = ["grid.x = ['small', 'large', 'slow']", "time = ['3s', '1h']"]
    describe(alice, command, *lines, "memory = ['1G', '9T']", target="c")
    assert "--mem" in alice.refusal("run", "-d")
    describe(alice, command, *lines, "memory = ['1G', '2G']", target="c")
    (bed.folder / "slurm/nodes-may-submit").touch()
    alice.labq("run", "-d")
    bed.control("stop", "laptop")
    release()
    until(lambda: len(bed.ended()) == 3)
    assert sorted(bed.ended()) == ["large-2048", "slow-1024", "small-1024"]
    bed.control("start", "laptop")
    alice.labq("wait")


@pytest.mark.field
@on_slurm
def test_a_node_on_which_runs_keep_failing_is_excluded_and_named(bed):
    alice = bed.alice
    alice.cluster()
    command = f"{NOTE}; test $SLURMD_NODENAME = n2; sleep 1"
    describe(alice, command, "reps = 10", "cpus = 16", "time = '1m'", "retries = 1", target="c")
    assert "n1 is set aside for a" in alice.labq("run").stderr
    assert {run["host"] for run in alice.runs().values()} == {"n2"}
    assert sum(run["attempts"] for run in alice.runs().values()) <= 10 + 4


@pytest.mark.field
@on_slurm
def test_max_failures_and_stall_hold_on_slurm(bed):
    bed.alice.cluster()
    lines = ["reps = 6", "time = '1m'", "max_failures = 1", "stall = '1s'"]
    describe(bed.alice, "sleep 600", *lines, target="c")
    bed.alice.labq("run", "-j1", code=1)
    assert bed.alice.states() == ["failed"] + ["cancelled"] * 5
    until(lambda: not bed.queue())
