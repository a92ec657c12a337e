"""A site's purge deletes old files, and may leave their folders."""

import subprocess

import pytest
from bed import HELD, on_slurm
from harness import below, until
from test_environments import make_wheel
from test_slurm_compaction import queue_behind_a_finished_job

pytestmark = on_slurm

SUBMIT = ["run", "--on", "c", "--name", "a"]


def purge(bed, *tests, folders_too=False):
    """Deletes alice's files on the cluster that pass these tests of `find`."""
    home = bed.home("login") / ".local"
    find = ["find", home, "!", "-type", "d", *tests, "-print", "-delete"]
    assert subprocess.check_output(find), f"nothing matches {tests}"
    if folders_too:
        subprocess.run(["find", home, "-type", "d", "-empty", "-delete"], check=True)


def until_idle(bed):
    until(lambda: not bed.queue())


def test_the_files_of_a_finished_submission_may_go(bed):
    """Case S01. Then only some of them go, and nothing that has run starts again."""
    alice = bed.alice
    alice.cluster()
    bed.open_gate()
    old_files = [
        ["-path", "*/ledger/000001/*"],
        ["-path", "*/ledger/000002/*", "!", "-name", "entry.json"],
        ["-path", "*/ledger/000003/slurm/*"],
        ["-path", "*/ledger/000004/slurm/*", "!", "-name", "seen"],
    ]
    for reps, tests in enumerate(old_files, 1):
        alice.labq(*SUBMIT, "-r", str(reps), "--", HELD)
        until_idle(bed)
        purge(bed, *tests, folders_too=reps == 3)
    alice.labq(*SUBMIT, "-r", "5", "--", HELD)
    until_idle(bed)
    assert bed.ended() == [f"a.1.{rep}" for rep in range(5)] and alice.states() == ["done"] * 5
    assert len(bed.slurm("squeue", "-h", "-t", "all")) == 5
    alice.labq("gc")


def test_code_data_environment_and_binaries_are_sent_or_built_again(bed):
    """Case S01: first one file of a package goes, and then every file."""
    alice = bed.alice
    alice.cluster(f"activate = 'export PIP_FIND_LINKS={make_wheel(bed.shared / 'wheels', '1.0')}'")
    alice.write("requirements.txt", "tiny\n")
    alice.write("show.py", "import sys, tiny; print(tiny.VERSION, open(sys.argv[1]).read())")
    alice.write("scans/one", "scan")
    alice.describe("""
        env.requirements = "requirements.txt"
        data.scans.path = "scans"
        jobs.a.command = "python show.py {data.scans}/one > shown"
        jobs.b = { command = "cat {after.a}/*/shown > all", after = "a" }
    """)
    alice.labq("run", "--on", "c", "a")
    purge(bed, "-name", "tiny.py")
    assert "has lost files" in alice.labq("run", "--on", "c", "a", "-r", "2").stderr
    until_idle(bed)
    purge(bed)
    alice.labq("run", "--on", "c", "-r", "2", "b")
    assert alice.saved("b.1.0", "all") == "1.0 scan\n" * 2


@pytest.mark.parametrize(
    "tests", [[], ["-name", "event.json"], ["-name", "first"], ["-name", "link"]]
)
def test_a_result_that_was_purged_before_its_download_is_not_done(bed, tests):
    """Case S01. A result that is whole counts, even if the records around it have gone."""
    alice = bed.alice
    alice.cluster()
    submit = [*SUBMIT, "--", f"touch first; ln -s first link; {HELD}"]
    alice.labq("run", "--detach", *submit[1:])
    bed.open_gate()
    until_idle(bed)
    purge(bed, *tests)
    is_whole = "event.json" in tests
    said = alice.labq("wait", code=0 if is_whole else 1).stderr + alice.labq("status").stdout
    assert alice.states() == ["done" if is_whole else "lost"] and ("purge" in said) != is_whole
    alice.labq(*submit)
    assert alice.saved("a.1.0", "first") == "" and len(bed.ended()) == 2 - is_whole


def test_more_runs_join_a_configuration_whose_files_were_left_there_and_purged(bed):
    alice = bed.alice
    alice.cluster()
    alice.describe("jobs.a = { command = 'touch kept left', fetch = ['kept'] }")
    alice.labq("run", "--on", "c")
    until_idle(bed)
    purge(bed)
    alice.labq("run", "--on", "c", "-r", "2")
    assert alice.states() == ["done"] * 2
    assert "can no longer be found" in alice.labq("fetch", "a.1.0", code=1).stderr


def test_a_purge_under_queued_and_running_runs_starts_none_twice(bed):
    alice = bed.alice
    alice.cluster()
    alice.labq(*SUBMIT, "-r", "3", "--cpus", "16", "--time", "2h", "--detach", "--", HELD)
    bed.started(2)
    until(lambda: len(below(bed.home("login"), "*.begun")) == 2)
    purge(bed, "!", "-path", "*/attempts/*", "!", "-path", "*/work/*")
    assert "lost" not in alice.states() and len(bed.queue()) == 3
    bed.open_gate()
    alice.labq("wait")
    assert sorted(bed.ended()) == list(alice.runs()) and len(bed.started()) == 3


def test_a_queued_run_does_not_take_purged_data_for_empty_data(bed):
    alice = bed.alice
    alice.cluster()
    alice.write("scans/one", "1")
    alice.describe("""
        data.scans.path = "scans"
        jobs.a = { command = "ls {data.scans} > seen", sbatch = ["--begin=now+3600"] }
    """)
    alice.labq("run", "--on", "c", "--detach")
    purge(bed, "(", "-name", "receipts.json", "-o", "-name", "one", ")")
    for job in bed.queue():
        bed.slurm("scontrol", "update", f"job={job}", "StartTime=now")
    alice.labq("wait", code=1)
    assert "the data may be gone too" in alice.runs()["a.1.0"]["cause"]


def test_a_run_whose_code_is_purged_while_it_works_is_done(bed):
    alice = bed.alice
    alice.cluster()
    alice.write("unused.py", "")
    alice.labq(*SUBMIT, "--detach", "--", HELD)
    bed.started(1)
    purge(bed, "(", "-path", "*/.labq/work/*", "-o", "-path", "*/.labq/snapshots/*", ")")
    bed.open_gate()
    alice.labq("wait")
    assert alice.states() == ["done"]


def test_a_queued_run_does_not_start_on_a_result_that_has_lost_files(bed):
    """Files that the user has deleted from a result are another matter."""
    alice = bed.alice
    alice.cluster()
    alice.describe("""
        jobs.a.command = "touch one two"
        jobs.b = { command = "ls {after.a}/*/ > seen", after = "a", sbatch = ["--begin=now+3600"] }
        jobs.c = { command = "ls {after.a}/*/ > seen", after = "a" }
    """)
    alice.labq("run", "--on", "c", "--detach", "b")
    until(lambda: len(bed.queue()) == 1)
    purge(bed, "-name", "one")
    for job in bed.queue():
        bed.slurm("scontrol", "update", f"job={job}", "StartTime=now")
    until_idle(bed)
    alice.labq("wait", code=1)
    assert alice.runs()["a.1.0"]["state"] == "lost"
    assert "has lost files" in alice.runs()["b.1.0"]["cause"]

    alice.labq("run", "--on", "c", "a")
    alice.call("rm", alice.runs()["a.1.0"]["dir"] + "/saves/two")
    alice.labq("run", "--on", "c", "c")
    assert alice.saved("c.1.0", "seen") == "one\n"


def test_a_result_that_saved_nothing_is_not_taken_for_a_purged_one(bed):
    bed.alice.cluster()
    bed.alice.describe("jobs.a.command = 'true'\njobs.b = { command = 'true', after = 'a' }")
    bed.alice.labq("run", "--on", "c", "a")
    bed.alice.labq("run", "--on", "c", "b")
    assert bed.alice.states() == ["done", "done"]


@pytest.mark.parametrize(
    ("key", "tests"),
    [
        ("after", ["-name", "one"]),
        ("from", ["-name", "one"]),
        ("after", ["(", "-name", "one", "-o", "-name", ".sent-count", ")"]),
        ("after", ["-type", "l", "-name", "a.1.0"]),
    ],
)
def test_what_a_purge_takes_of_a_sent_result_is_noticed_and_sent_again(bed, key, tests):
    alice, inputs = bed.alice, {"after": "{after.a}/*/", "from": "{from}/"}[key]
    alice.cluster("[targets.local]", "max_full = 100")
    alice.describe(f"""
        jobs.a.command = "touch one two"
        jobs.b = {{ command = "ls {inputs} > seen", {key} = "a", sbatch = ["--begin=now+3600"] }}
    """)

    def release():
        for job in bed.queue():
            bed.slurm("scontrol", "update", f"job={job}", "StartTime=now")
        until_idle(bed)

    alice.labq("run", "a")
    alice.labq("run", "--on", "c", "--detach", "b")
    purge(bed, *tests)
    release()
    alice.labq("wait", code=1)
    assert "has lost files" in alice.runs()["b.1.0"]["cause"]

    alice.labq("run", "--on", "c", "--detach", "b")
    purge(bed, *tests)
    alice.labq("status")
    release()
    alice.labq("wait")
    assert alice.saved("b.1.0", "seen") == "one\ntwo\n"


def test_a_run_behind_purged_records_names_the_purge_and_runs_at_the_next_try(bed):
    alice = queue_behind_a_finished_job(bed)
    purge(bed, "-path", "*/folded/events.jsonl")
    alice.labq("wait", code=1)
    assert alice.states() == ["done", "failed"]
    assert "records of a were deleted, as by a purge" in alice.labq("why", "b").stdout
    alice.write("labq.toml", (alice.root / "labq.toml").read_text().replace("now+3600", "now"))
    alice.labq("run", "--on", "c", "b")
    assert alice.saved("b.1.0", "seen") == "host\n" and len(bed.started()) == 1
