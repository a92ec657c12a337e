"""A cluster has a quota on files, so finished runs must leave none there."""

import shutil

import pytest
from bed import HELD, on_slurm
from harness import below, until

pytestmark = on_slurm


def store(bed):
    (state,) = below(bed.home("login"), ".labq")
    return state.parent


def left_of(bed, number):
    """What a submission has on the cluster once its workers have gone, and all that is in runs/."""
    until(lambda: not bed.queue())
    bed.alice.labq("gc")
    entry = store(bed) / f".labq/ledger/{number:06}"
    names = [path.relative_to(entry) for path in below(entry, "*")]
    return sorted(map(str, names + below(store(bed) / "runs", "param_*")))


def test_what_stays_does_not_grow_with_the_runs_and_the_logs_come_home(bed):
    alice = bed.alice
    alice.cluster()
    submit = ["run", "--on", "c", "--name", "a", "--retries", "1", "-p"]
    command = ["--", "echo {x}; [ $LABQ_ATTEMPT = 2 -o {x} != 5 ]"]
    alice.labq(*submit, "x=1", *command)
    few = left_of(bed, 1)
    alice.labq(*submit, "x=1..12", *command)
    assert left_of(bed, 2) == few and len(few) < 20 and not any("param" in name for name in few)
    assert not below(store(bed) / ".labq/attempts", "*") and alice.states() == ["done"] * 12
    logs = "".join(log.read_text() for log in alice.root.glob(".labq/ledger/*/slurm/logs/*.log"))
    assert "starting a.1.0" in logs and "starting a.2.0" in logs


def test_a_late_worker_a_purge_and_an_old_copy_of_the_ledger_start_nothing_again(bed):
    alice = bed.alice
    alice.cluster()
    alice.labq("run", "--on", "c", "--name", "a", "-r", "2", "--detach", "--", HELD)
    entry = alice.root / ".labq/ledger/000001"
    bed.open_gate()
    alice.labq("wait")
    assert "slurm/steps/0.1" not in left_of(bed, 1)

    script = store(bed) / ".labq/ledger/000001/slurm/a.sh"
    bed.slurm("sbatch", "--wait", "--array=0-0", script, "0", "1")
    shutil.rmtree(entry / "hosts")
    for journal in entry.glob("journal*"):
        journal.unlink()
    alice.labq("wait")
    assert alice.states() == ["done"] * 2 and len(bed.started()) == 2
    assert (entry / "journal-login.jsonl").exists()

    for name in ("folded/events.jsonl", "closed"):
        (script.parent / name).unlink()
    bed.slurm("sbatch", "--wait", "--array=0-0", script, "0", "1")
    assert len(bed.started()) == 2


def queue_behind_a_finished_job(bed):
    """Leaves `a` done, and `b` waiting behind it in a submission of its own."""
    alice = bed.alice
    alice.cluster()
    alice.describe(f"""
        jobs.a.command = '''{HELD}'''
        jobs.b.command = "ls {{after.a}}/*/ > seen"
        jobs.b.after = "a"
        jobs.b.sbatch = ["--begin=now+3600"]
    """)
    alice.labq("run", "--on", "c", "--detach", "a")
    alice.labq("run", "--on", "c", "--detach", "b")
    bed.open_gate()
    alice.labq("wait", "a")
    return alice


def test_a_job_starts_after_runs_whose_submission_has_been_compacted(bed):
    alice = queue_behind_a_finished_job(bed)
    assert (store(bed) / ".labq/ledger/000001/slurm/folded").exists()
    until(lambda: len(bed.queue()) == 1)
    bed.slurm("scontrol", "update", f"job={bed.queue()[0]}", "StartTime=now")
    alice.labq("wait")
    assert alice.saved("b.1.0", "seen") == "host\n"


@pytest.mark.field
def test_a_search_keeps_its_draws_though_the_cluster_does_not(bed):
    alice = bed.alice
    alice.cluster()
    alice.describe("""
        [jobs.a]
        command = '''echo '{"loss": 1}' > $LABQ_METRICS; echo {x} > drawn'''
        space.x.int = [1, 1000]
        search = { metric = "loss", goal = "min", budget = 4 }
    """)
    alice.labq("run", "--on", "c")
    assert not any(name.startswith("search/") for name in left_of(bed, 1))
    runs = alice.runs()
    assert [f"{run['params']['x']}\n" for run in runs.values()] == [
        alice.saved(name, "drawn") for name in runs
    ]
