"""The quick ways through a large project give the same answers as reading all of it."""

import json
import shutil
from pathlib import Path

import pytest
from bed import FIVE, HELD
from harness import CHECKOUT, GATED, until

# Enough for the list of runs and the journal to be looked up in, and not read.
MANY_RUNS = 260
PADDING = "x" * 200
# Enough for the entries of the ledger to be remembered.
MANY_SUBMISSIONS = 18


def cache_files(lab):
    return sorted(Path(lab.env["LABQ_RUNTIME_DIR"], "cache").glob("[!.]*"))


def damage_cache(lab):
    assert cache_files(lab)
    for path in cache_files(lab):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)


def delete_cache(lab):
    for path in cache_files(lab):
        path.unlink()


def assert_read_alike(lab, *configurations):
    """A folder among the names makes labq read the whole project."""
    runs = lab.runs()
    folder = next(run["dir"] for run in runs.values() if run["state"] == "done")
    for name in configurations:
        ids = [id for id in runs if id.startswith(f"{name}.")]
        if not ids:
            assert f"`{name}` names no run" in lab.refusal("logs", name)
            continue
        for verb, key in (("logs", "logs"), ("why", "runs")):
            alone, with_all = lab.json(verb, name)[key], lab.json(verb, name, folder)[key]
            for run in alone + with_all:
                # Imports are timed anew each time.
                run["causes"] = [it for it in run.get("causes", []) if it["code"] != "slow-start"]
            assert alone == [run for run in with_all if run["id"] in ids]
            assert [(it["id"], it["state"]) for it in alone] == [
                (it, runs[it]["state"]) for it in ids
            ]


def large_sweep(lab, command, *options, code=0):
    grid = [f"-pi=1..{MANY_RUNS}", f"-ppadding={PADDING}"]
    lab.labq("run", "--name=a", *grid, *options, "--", f": {{padding}}; {command}", code=code)


def test_one_run_of_many_is_found_whatever_became_of_the_cache(lab):
    large_sweep(lab, "echo run {i}; test {i} != 70", code=1)
    names = ("a.1", "a.70", f"a.{MANY_RUNS}", f"a.{MANY_RUNS + 1}")
    for change in (delete_cache, lambda lab: None, damage_cache):
        change(lab)
        assert lab.labq("logs", "a.130.0").stdout == "run 130\n"
        assert len(cache_files(lab)) == 2
        assert_read_alike(lab, *names)
    assert lab.labq("logs", "130.0").stdout == "run 130\n"
    assert Path(lab.env["LABQ_RUNTIME_DIR"]).stat().st_mode & 0o077 == 0

    # A power cut takes the second half of the journal, and later lines take its place.
    journal = lab.root / ".labq/ledger/000001/journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[:100] + lines[300:] + lines[100:300] + lines[:1]))
    assert lab.json("logs", "a.70.0")["logs"][0]["state"] == "failed"
    assert_read_alike(lab, "a.70", "a.200")

    # A damaged line hides its whole entry, also from a reader that needs another line.
    listed = journal.with_name("runs.jsonl")
    listed.write_text(listed.read_text().replace('"i":3,', '"i":3;'))
    assert "skipping entry 1" in lab.labq("logs", "a.200.0").stderr
    assert_read_alike(lab, "a.70", "a.200")


def test_one_run_is_found_after_edits_by_hand(lab):
    lab.labq("run", "--name=a", "-pi=1..6", "-r2", "--", "echo $LABQ_RUN {i}")
    job = lab.root / "runs/a"
    shutil.copytree(job, lab.root / "runs/copy")
    shutil.rmtree(job / "param_001")
    (job / "param_002").rename(job / "param_2")
    (job / "param_003").rename(job / "param_0000009")
    shutil.copytree(job / "param_004", job / "param_04")
    first, second = sorted((job / "param_005").glob("*_num*"))
    first.rename(first.with_name("renamed_num7"))
    second.rename(job / "param_006/moved_num2")
    assert_read_alike(lab, *(f"a.{number}" for number in (1, 2, 3, 4, 5, 6, 9)), "copy.3", "copy")
    assert lab.labq("logs", "a.9.1").stdout == "a.3.1 3\n"
    assert "has its number" in lab.labq("logs", "a.4.0").stderr
    assert "names no run" in lab.refusal("logs", "9.1")
    assert "did you mean" in lab.refusal("logs", "cpy.3.0")


def test_one_run_is_found_after_rm_restore_and_rerun(lab):
    run = ("run", "--name=a", "-pi=1..4", "--", "echo $LABQ_ATTEMPT; test {i} -le 2")
    names = ("a.1", "a.2", "a.3", "a.4")
    lab.labq(*run, code=1)
    lab.labq("rm", "a.1", "a.3")
    assert_read_alike(lab, *names)
    lab.labq("restore", "a.1", "a.3")
    assert_read_alike(lab, *names)
    lab.labq(*run[:3], "--rerun=all", *run[3:], code=1)
    assert_read_alike(lab, *names)


@pytest.mark.field
def test_one_run_is_found_in_a_tree_of_ludwig(lab):
    lab.env["PYTHONPATH"] = str(CHECKOUT / "ludwig-compat")
    lab.adopt(CHECKOUT / "tests/data/Shapes")
    lab.labq("ludwig", "--isolated")
    (lab.root / "runs/param_002").rename(lab.root / "runs/param_2")
    assert_read_alike(lab, "ludwig.1", "ludwig.2")
    # The original keeps neither a ledger nor records.
    lab.labq("agent", "stop")
    shutil.rmtree(lab.root / ".labq")
    for record in lab.root.glob("runs/*/*/run.json"):
        record.unlink()
    assert_read_alike(lab, "ludwig.1", "ludwig.2", "ludwig.99")


def test_one_run_is_explained_and_cancelled_while_its_journal_grows(lab):
    large_sweep(lab, f"test {{i}} -le 220 || {{ {GATED}; }}", "--detach", "-j1")
    lab.started(1)
    assert lab.json("logs", "a.221.0")["logs"][0]["state"] == "running"
    assert len(cache_files(lab)) == 2
    # The runs before it count as running until their results are on disk.
    until(lambda: "held by a.221.0" in lab.labq("why", "a.230.0").stdout)
    assert "1 cancelled" in lab.labq("cancel", "a.230.0").stderr
    assert "1 cancelled" in lab.labq("cancel", "a.221.0").stderr
    assert "Nothing to cancel" in lab.labq("cancel", "a.7.0").stderr
    lab.open_gate()
    lab.labq("wait", code=1)
    assert lab.states().count("cancelled") == 2
    assert_read_alike(lab, "a.7", "a.221", "a.230", "a.231")


def test_a_waiting_run_is_explained_by_runs_that_were_not_named(lab):
    lab.describe(f"""
        jobs.first = {{ command = '{GATED}; test {{i}} = 1', grid = {{ i = [1, 2] }} }}
        jobs.second = {{ command = "true", from = "first" }}
        jobs.third = {{ command = "true", from = "second" }}
        jobs.last = {{ command = "true", after = ["first"] }}
    """)
    lab.labq("run", "--name=done", "--", "true")
    lab.labq("run", "--detach", "-j1")
    lab.started(1)
    assert "held by first.1.0" in lab.labq("why", "first.2.0").stdout
    assert "it comes from first.2.0" in lab.labq("why", "second.2.0").stdout
    assert "it comes after first.1.0" in lab.labq("why", "last.1.0").stdout
    lab.open_gate()
    lab.labq("wait", code=1)
    assert "labq why first.2.0" in lab.labq("why", "third.2.0").stdout
    assert_read_alike(lab, "second.2", "third.1", "third.2", "last.1")


@pytest.mark.field
def test_many_submissions_are_read_alike_whatever_became_of_the_cache(lab):
    lab.write("job.sh", "echo run $1; test $1 != 5")
    for number in range(1, MANY_SUBMISSIONS + 1):
        lab.labq("run", "--name=a", f"-pi={number}", "--", "sh job.sh {i}", code=int(number == 5))
    lab.labq("agent", "stop")

    def remember():
        """The finished entries, their outlines, which need no host, and the runs' packages."""
        delete_cache(lab)
        return lab.runs() and lab.labq("logs", "a.2.0") and len(cache_files(lab)) == 4

    def runs():
        """They are the same with the cache as it is, and with none."""
        with_cache = lab.runs()
        assert_read_alike(lab, "a.1", "a.5", "a.9")
        runtime = Path(lab.env["LABQ_RUNTIME_DIR"])
        # labq keeps nothing in a folder that others can open.
        runtime.chmod(0o755)
        assert lab.runs() == with_cache
        runtime.chmod(0o700)
        return with_cache

    until(remember, pause=0.2)
    before = runs()
    assert [run["state"] for run in before.values()].count("done") == MANY_SUBMISSIONS - 1
    assert not any(run["stale"] for run in before.values())
    damage_cache(lab)
    assert runs() == before

    record = Path(before["a.3.0"]["dir"], "run.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "packages": ["python==2.7"]}))
    shutil.rmtree(lab.root / "runs/a/param_009")
    ledger = lab.root / ".labq/ledger"
    journal = ledger / "000005/journal.jsonl"
    journal.write_text(journal.read_text().replace('"ending":"error"', '"ending":"lost"'))
    (ledger / "000007/entry.json").write_text("{")
    after = runs()
    assert after["a.3.0"]["stale"] == "environment" and "a.9.0" not in after
    assert after["a.5.0"]["state"] == "lost"
    assert "skipping entry 7" in lab.labq("logs", "a.1.0").stderr

    shutil.rmtree(ledger / "000007")
    lab.labq("rm", "a.5")
    assert "a.5.0" not in runs()
    lab.labq("restore", "a.5")
    lab.write("job.sh", "echo again")
    lab.labq("run", "--name=a", "-pi=1", "--rerun=all", "--", "sh job.sh {i}")
    after = runs()
    assert (after["a.1.0"]["stale"], after["a.2.0"]["stale"]) == (None, "code")
    assert after["a.5.0"]["state"] == "lost"
    assert lab.labq("logs", "a.1.0").stdout == "again\n"


@pytest.mark.field
def test_a_submission_on_a_host_is_followed_among_many_that_are_closed(bed):
    alice = bed.alice
    alice.target(FIVE[:1], "slots = 1")
    for number in range(1, MANY_SUBMISSIONS + 1):
        alice.labq("run", "--on=lab", "--name=a", f"-pi={number}", "--", "echo run {i}")
    alice.labq("run", "--on=lab", "--name=b", "-pi=1..3", "--detach", "--", f": {{i}}; {HELD}")
    bed.started(1)
    cache = f"ls {alice.env.get('LABQ_RUNTIME_DIR', '/tmp/labq-$(id -u)')}/cache || true"

    def remember():
        assert alice.labq("logs", "a.7.0").stdout == "run 7\n"
        return alice.runs() and len(alice.call("sh", "-c", cache).stdout.split()) == 4

    until(remember, pause=0.2)
    assert "held by b.1.0" in alice.labq("why", "b.3.0").stdout
    assert "1 cancelled" in alice.labq("cancel", "b.3.0").stderr
    bed.open_gate()
    alice.labq("wait", code=1)
    assert alice.states() == ["done"] * (MANY_SUBMISSIONS + 2) + ["cancelled"]
    assert_read_alike(alice, "a.7", "b.1", "b.3")
