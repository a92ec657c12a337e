"""Steering the queue on this machine: new settings, priorities, lists, and giving up."""

import json

import pytest
from harness import GATED


def describe(lab, *lines, command=GATED):
    lab.describe("\n".join(["[jobs.a]", f"command = '''{command}'''", *lines]))


def order(lab):
    return [run for run, _, _ in lab.started()]


def test_new_resources_reach_the_queued_runs_which_keep_their_code_and_their_followers(lab):
    lab.write("note", "old")
    lab.describe(f"""
        [jobs.a]
        command = '''{GATED}; cp note {{out}}; echo {{cpus}} $LABQ_DEADLINE > {{out}}/got'''
        reps = 3
        cpus = 1
        [jobs.b]
        command = "true"
        after = "a"
    """)
    client = lab.start("run", "-j1")
    lab.started(1)
    lab.write("note", "new")
    said = lab.labq("run", "a", "--dry-run", "--time", "5h").stderr
    assert "would set time 5h for 2 queued runs" in said
    said = lab.labq("run", "a", "-d", "--cpus", "2", "--time", "5h").stderr
    assert "a: now cpus 2 (was 1), time 5h for 2 queued runs" in said
    assert "1 unfinished run with cpus 1, not 2" in said
    assert "now" not in lab.labq("run", "a", "-d", "--cpus", "2", "--time", "5h").stderr
    # The next agent finds the revision on disk.
    lab.labq("agent", "stop")
    lab.open_gate()
    assert client.wait(60) == 0, client.output.read_text()
    got = [lab.saved(f"a.1.{rep}", "got").split() for rep in range(3)]
    assert [(words[0], len(words)) for words in got] == [("1", 1), ("2", 2), ("2", 2)]
    assert lab.saved("a.1.2", "note") == "old" and lab.states("b") == ["done"]
    assert len(list(lab.root.glob(".labq/ledger/*"))) == 1


def test_an_edit_and_more_slots_reach_queued_runs_and_what_cannot_fit_is_refused(lab):
    describe(lab, "reps = 3", "memory = '1M'")
    lab.labq("run", "-d", "-j1", "--retries", "1", "--memory", "3M")
    lab.started(1)
    assert "this machine has" in lab.refusal("run", "-d", "--cpus", "9999")
    describe(lab, "reps = 3", "memory = '2M'")
    said = lab.labq("run", "-d", "-j3").stderr
    assert "memory 2M (was 3M), -j 3 (was 1) for 2 queued runs" in said and "retries" not in said
    lab.started(3)


def test_priority_orders_jobs_and_single_runs(lab):
    config = lab.folder / "home/.config/labq/config.toml"
    config.write_text(config.read_text() + "slots = 1\n")
    jobs = {"last": "priority = -1", "usual": "reps = 3", "urgent": "priority = 10\nreps = 2"}
    lab.describe("".join(f"[jobs.{j}]\ncommand = '''{GATED}'''\n{k}\n" for j, k in jobs.items()))
    lab.labq("run", "-d", "--name", "first", "--", GATED)
    lab.started(1)
    for job in jobs:
        lab.labq("run", "-d", job)
    assert (
        "priority 20 for 1 queued run"
        in lab.labq("run", "-d", "usual.1.2", "--priority", "20").stderr
    )
    lab.open_gate()
    lab.labq("wait")
    expected = ["usual.1.2", "urgent.1.0", "urgent.1.1", "usual.1.0", "usual.1.1", "last.1.0"]
    assert order(lab)[1:] == expected


def test_a_name_starts_just_that_run_and_json_gives_the_ids(lab):
    describe(lab, "grid.x = [1, 2, 3]", "reps = 2", command="test {x} != 9 -o -e $MARKS/gate")
    ids = lambda *args, key="start": [run["id"] for run in lab.json("run", *args)[key]]  # noqa: E731
    (run,) = lab.json("run", "a.3.1")["runs"]
    assert (run["id"], run["params"], run["state"]) == ("a.3.1", {"x": 3}, "done")
    assert list(lab.runs()) == ["a.3.1"] and ids("a.3.1") == []
    assert ids("3", "a.3.0") == ["a.3.0"] and ids("a.3.1", "--rerun", "all") == ["a.3.1"]

    # The configurations that were passed over keep the ids that a dry run gave them.
    to_come = lab.json("run", "--dry-run")["start"]
    assert {run["id"][:3]: run["params"]["x"] for run in to_come} == {"a.1": 1, "a.2": 2}
    assert ids("a.2.0") == ["a.2.0"] and ids("a.1") == ["a.1.0", "a.1.1"]

    # These lie outside the grid and its `reps`.
    failed = json.loads(lab.labq("run", "-px=9", "-r4", "--json", code=1).stdout)["runs"]
    assert [run["state"] for run in failed] == ["failed"] * 4
    lab.open_gate()
    assert ids(failed[3]["id"]) == [failed[3]["id"]]
    assert lab.states(failed[0]["id"][:-2]) == ["failed"] * 3 + ["done"]
    assert ids("-d") == ["a.2.1"]
    for name in ("a.77", "a.3.5"):
        assert "names no run" in lab.refusal("run", name)
    assert "no job named" in lab.refusal("run", "b.1.0")


@pytest.mark.parametrize("end", ["kill -9 $$", "python3 -c 'bytearray(1 << 60)'"])
def test_a_run_that_runs_out_of_memory_gets_the_next_value_without_a_retry(lab, end):
    command = f"test $LABQ_ATTEMPT -gt {{n}} || {end}"
    describe(lab, "memory = ['1M', '2M', '9999T']", "grid.n = [0, 2, 3]", command=command)
    lab.labq("run", code=1)
    runs = [(run["state"], run["attempts"]) for run in lab.runs().values()]
    assert runs == [("done", 1), ("done", 3), ("failed", 3)]


def test_a_run_that_runs_out_of_time_gets_the_next_value_and_other_failures_do_not(lab):
    command = "test {x} = slow; test $LABQ_ATTEMPT = 2 || sleep 600; sleep 1.5"
    describe(lab, "time = ['1s', '1h']", "grid.x = ['slow', 'wrong']", command=command)
    lab.labq("run", code=1)
    runs = [(run["state"], run["attempts"]) for run in lab.runs().values()]
    assert runs == [("done", 2), ("failed", 1)]


def test_max_failures_cancels_what_is_queued_until_the_next_command(lab):
    describe(lab, "reps = 9", "max_failures = 2", "retries = 1", command="test -e $MARKS/gate")
    lab.labq("run", "-j1", code=1)
    assert lab.states() == ["failed"] * 2 + ["cancelled"] * 7
    assert "max_failures" in lab.runs()["a.1.8"]["cause"]
    lab.open_gate()
    lab.labq("run")


def test_stall_ends_a_silent_run_even_if_it_spins_and_spares_those_that_write(lab):
    lab.write(
        "work.sh",
        """
        [ $1 != spins ] || while :; do :; done
        [ $1 != sleeps ] || sleep 600
        for step in $(seq 30); do
            case $1 in
                prints) echo $step;;
                saves) echo $step > $LABQ_OUT/step;;
                writes) mkdir -p logs; echo $step > logs/step;;
            esac
            sleep 0.15
        done
    """,
    )
    kinds = "grid.kind = ['spins', 'sleeps', 'prints', 'saves', 'writes']"
    describe(lab, kinds, "stall = '3s'", command="sh work.sh {kind}")
    lab.labq("run", "-j5", code=1)
    assert lab.states() == ["failed"] * 2 + ["done"] * 3
    assert "nothing for 3" in lab.runs()["a.1.0"]["cause"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("memory = ['8G', '4G']", "must be larger"),
        ("time = []", "no values"),
        ("time = ['1h', 2]", "unit"),
        ("gpus = 1.5", "share of one"),
        ("gpus = -0.5", "share of one"),
        ("priority = 'high'", "whole number"),
        ("max_failures = 0", "1 or more"),
        ("stall = 30", "unit"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(lab, line, words):
    describe(lab, line)
    said = lab.refusal("run")
    assert words in said and line in said
