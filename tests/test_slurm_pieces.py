"""Runs that outlast a Slurm job: time limits, preemption, requeues and lost nodes."""

import json
import subprocess
from pathlib import Path

import pytest
from bed import HELD, on_slurm
from harness import until

pytestmark = on_slurm

# Has no signal handler. It trains until its checkpoint has been through enough attempts.
TRAINER = """
    import json, os, sys, time
    path, wanted = sys.argv[1] + "/checkpoint", int(sys.argv[2])
    state = json.load(open(path)) if os.path.exists(path) else {"step": 0, "starts": []}
    print("from step", state["step"], flush=True)
    state["starts"].append(state["step"])
    while True:
        state["step"] += 1
        json.dump(state, open(path + ".new", "w"))
        os.rename(path + ".new", path)
        if len(state["starts"]) == wanted:
            break
        time.sleep(0.1)
"""

WARNED = """
    import multiprocessing, os, signal, sys, time
    def note(text):
        print(text, file=open(sys.argv[1] + "/notes", "a"), flush=True)
    if os.environ["LABQ_ATTEMPT"] == "2":
        sys.exit(note("resumed"))
    trainer, warnings = os.getpid(), []
    signal.signal(signal.SIGUSR1, lambda *_: warnings.append(note(os.getpid() == trainer)))
    workers = [multiprocessing.Process(target=time.sleep, args=[600]) for _ in range(4)]
    [worker.start() for worker in workers]
    while not warnings:
        time.sleep(0.05)
    time.sleep(1)
    note(f"{sum(worker.is_alive() for worker in workers)} workers")
    if sys.argv[2] == "exit":
        [worker.kill() for worker in workers]
    else:
        time.sleep(600)
"""


def logs(user, run):
    attempts = range(1, user.runs()[run]["attempts"] + 1)
    return [user.labq("logs", run, "--attempt", str(number)).stdout for number in attempts]


@pytest.mark.bed(SLURM=1, SPEED=10)
def test_an_unmodified_program_finishes_across_limits_with_nobody_there(bed):
    """Field cases 2, 3, 5 and 16."""
    alice = bed.alice
    alice.cluster("partition = 'short'")
    alice.write("train.py", TRAINER)
    alice.describe("""
        [jobs.a]
        command = "/usr/bin/python3 train.py {out} 4"
        env.vars.PATH = "/nowhere"
        time = "6m"
    """)
    message = alice.refusal("run", "--on", "c")
    assert "c allows 1m" in message and "resume = true" in message and not bed.queue()

    alice.labq("run", "--on", "c", "--resume", "--detach")
    assert set(bed.queue("%j")) == {"a.1.0"}
    bed.control("stop", "laptop", "login")
    until(lambda: not bed.queue())
    ends = ["sacct", "-nPX", "-E", "2040-01-01", "--name", "a.1.0", "-o", "State"]
    until(lambda: bed.slurm(*ends)[:4] == ["TIMEOUT"] * 3 + ["COMPLETED"])

    bed.control("start", "laptop", "login")
    alice.labq("wait")
    starts = json.loads(alice.saved("a.1.0", "checkpoint"))["starts"]
    assert starts == sorted(set(starts))
    assert logs(alice, "a.1.0") == [f"from step {step}\n" for step in starts]


def test_the_trainer_alone_is_warned_and_stopped_before_the_limit(bed):
    """Field case 1, on Slurm's real clock. A program that exits at the warning is not done."""
    alice = bed.alice
    alice.cluster("partition = 'short'")
    alice.write("train.py", WARNED)
    alice.describe("""
        [jobs.a]
        command = "trap 'echo bye' EXIT; python3 train.py {out} {then}; echo wrapper"
        grid.then = ["exit", "go on"]
        time = "2m"
        resume = true
        signal = "USR1"
        signal_lead = "1m"
    """)
    assert "lower `signal_lead`" in alice.refusal("run", "--on", "c")
    alice.write("labq.toml", (alice.root / "labq.toml").read_text().replace('"1m"', '"20s"'))
    alice.labq("run", "--on", "c")
    for run in ("a.1.0", "a.2.0"):
        assert alice.saved(run, "notes") == "True\n4 workers\nresumed\n"
    assert "wrapper" in logs(alice, "a.1.0")[0]
    assert "TIMEOUT" not in bed.slurm("squeue", "-h", "-t", "all", "-o", "%T")


def test_runs_stop_with_a_reason_when_they_cannot_get_on(bed):
    """Field cases 3 and 6."""
    alice = bed.alice
    alice.cluster("max_time = '3s'")
    alice.describe("""
        [jobs.idle]
        command = "date >> log.txt; sleep 60"
        resume = true
        checkpoint = "{out}/model"
        time = "1m"
        [jobs.torn]
        time = "1m"
        command = '''
            [ ! -e ck ] || python3 -c 'import json; json.load(open("ck"))' || exit
            printf '{"step": ' > ck; sleep 60'''
        [jobs.endless]
        command = "date +%N > {out}/model; sleep 60"
        time = "7s"
    """)
    alice.labq("run", "--on", "c", "--resume", code=1)
    runs = alice.runs()
    outcome = lambda run: (runs[run]["state"], runs[run]["attempts"])  # noqa: E731
    assert outcome("idle.1.0") == ("failed", 2) and "no progress" in runs["idle.1.0"]["cause"]
    assert outcome("torn.1.0") == ("failed", 2) and "JSONDecodeError" in runs["torn.1.0"]["cause"]
    assert "--afresh" in runs["torn.1.0"]["cause"]
    assert outcome("endless.1.0") == ("failed", 3) and "of 7s" in runs["endless.1.0"]["cause"]
    until(lambda: not bed.queue())


def test_a_resume_command_never_overwrites_earlier_output(bed):
    """Field case 7. The second attempt is stopped before it writes anything."""
    alice = bed.alice
    alice.cluster("max_time = '3s'")
    alice.describe("""
        [jobs.a]
        command = "(echo first; sleep 60) > {out}/calls"
        resume = '''exec > {out}/calls
            [ $LABQ_ATTEMPT = 3 ] || sleep 60; cat {previous_out}/calls; echo rest'''
        time = "1m"
    """)
    alice.labq("run", "--on", "c")
    assert alice.saved("a.1.0", "calls") == "first\nrest\n"
    earlier = alice.outside(Path(alice.runs()["a.1.0"]["dir"])) / "earlier-outputs"
    assert [path.read_text() for path in earlier.glob("*/calls")] == ["first\n"]


def test_a_preempted_run_and_one_whose_node_loses_power_resume(bed):
    alice = bed.alice
    alice.cluster("partition = 'scavenger'")
    alice.describe(f"""
        [jobs.a]
        command = '''echo $LABQ_ATTEMPT >> {{out}}/trail; {HELD}'''
        reps = 2
        cpus = 16
        time = "10m"
        resume = true
    """)
    alice.labq("run", "--on", "c", "--detach")
    assert {host for _, host, _, _ in bed.started(2)} == {"n1", "n2"}
    bed.slurm("sbatch", "--nodelist=n1", "--exclusive", "--wrap=true", user="bob")
    # Or the other run might get to n1 before bob does, and be preempted as well.
    bed.started(3)
    bed.control("stop", "n2")
    # The controller does so by itself after five minutes.
    bed.as_root("ctl", "scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=off")
    bed.control("start", "n2")
    bed.started(4)
    bed.open_gate()
    alice.labq("wait")
    assert sorted(bed.ended()) == ["a.1.0", "a.1.1"]
    assert [alice.saved(run, "trail") for run in alice.runs()] == ["1\n2\n"] * 2


def test_a_requeued_element_has_one_live_copy_and_leaves_the_others_alone(bed):
    """Field case 4: one is requeued from outside, and one requeues itself."""
    alice = bed.alice
    alice.cluster()
    own = "[ $LABQ_RUN$LABQ_ATTEMPT != a.1.01 ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }"
    job = f"exec 9> $MARKS/$LABQ_RUN; flock -n 9 || exit; echo try $LABQ_ATTEMPT; {own}; {HELD}"
    alice.labq("run", "--on", "c", "--name", "a", "-r", "5", "--detach", "--", job)
    bed.started(4)
    bed.slurm("scontrol", "requeue", alice.runs()["a.1.3"]["slurm_job"])
    bed.started(6)
    bed.open_gate()
    alice.labq("wait")
    assert sorted(bed.ended()) == list(alice.runs())
    assert [run["attempts"] for run in alice.runs().values()] == [2, 1, 1, 2, 1]
    assert [log.splitlines()[0] for log in logs(alice, "a.1.3")] == ["try 1", "try 2"]


def test_slots_and_retries_need_nobody_either(bed):
    """One run ends at once, one fails at first, and one takes three pieces."""
    alice = bed.alice
    alice.cluster("max_time = '3s'")
    alice.describe("""
        [jobs.long]
        command = "echo $LABQ_ATTEMPT > at; [ $LABQ_ATTEMPT = {pieces} ] || sleep 60"
        grid.pieces = [1, 3, 2]
        time = "10s"
        resume = true
        [jobs.flaky]
        command = "[ $LABQ_ATTEMPT = 2 ]"
        time = "3s"
        retries = 1
    """)
    alice.labq("run", "--on", "c", "-j", "2", "--detach")
    until(lambda: not bed.queue())
    assert [(run["state"], run["attempts"]) for run in alice.runs().values()] == [
        ("done", attempts) for attempts in (2, 1, 3, 2)
    ]


def test_a_node_that_slurm_has_written_off_stops_its_run(bed):
    alice = bed.alice
    alice.cluster()
    job = f"flock $MARKS/lock-$LABQ_ATTEMPT sh -c '{HELD}'"
    alice.labq("run", "--on", "c", "--name", "a", "--resume", "--time", "2h", "-d", "--", job)
    ((_, node, _, _),) = bed.started(1)
    bed.as_root(node, "pkill", "-STOP", "--exact", "slurmd")
    bed.as_root("ctl", "scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=silent")
    bed.started(2)
    until(lambda: subprocess.run(["flock", "-n", bed.marks / "lock-1", "true"]).returncode == 0)
    bed.open_gate()
    alice.labq("wait")
    assert bed.ended() == ["a.1.0"]
