"""Searches on this machine."""

import json
import shutil
from pathlib import Path

import pytest
from harness import until
from searching import (
    assert_has_spent,
    describe,
    drawn,
    ended_configurations,
    final_loss,
    observations,
)


def test_a_search_stops_runs_with_no_client_and_spends_exactly_its_budget(lab):
    describe(lab, "budget = 14, stop_early = true")
    lab.labq("run", "--detach")
    until(lambda: len(ended_configurations(lab.root)) == 14)
    lab.labq("wait")
    assert_has_spent(lab, 14)

    stopped = next(id for id, run in lab.runs().items() if run["state"] == "stopped")
    assert "it was behind" in lab.labq("why", stopped).stdout
    assert "epoch 1 loss" in lab.labq("logs", stopped).stdout
    said = lab.labq("run").stderr
    assert "Nothing to start" in said and "`budget`" in said
    lab.labq("gc")
    describe(lab, "budget = 17, stop_early = true")
    assert "starting 3 runs" in lab.labq("run").stderr
    assert_has_spent(lab, 17)


def test_a_seeded_search_on_one_slot_repeats_however_it_is_divided(lab):
    def search(seed, *budgets):
        for folder in ("runs", ".labq"):
            shutil.rmtree(lab.root / folder, ignore_errors=True)
        for budget in budgets:
            describe(lab, f"budget = {budget}, stop_early = true, seed = {seed}")
            lab.labq("run", "-j1")
        return drawn(lab), lab.states()

    whole = search(5, 12)
    assert search(5, 9, 12) == whole
    assert search(6, 1)[0][0] != whole[0][0]


def test_runs_that_are_started_by_name_are_those_of_the_whole_search(lab):
    describe(lab, "budget = 12, stop_early = true")
    lab.labq("run", "-j1")
    whole = drawn(lab), lab.states()
    for folder in ("runs", ".labq"):
        shutil.rmtree(lab.root / folder)
    describe(lab, "budget = 8, stop_early = true")
    lab.labq("run", "-j1")
    describe(lab, "budget = 12, stop_early = true")
    for names in (["tune.9.0"], ["tune.10.0", "tune.11.0"], ["tune.12.0"]):
        lab.labq("run", "-j1", *names)
    assert (drawn(lab), lab.states()) == whole


def test_the_runs_of_a_grid_inform_a_search_unless_they_are_stale(lab):
    def history():
        entry = json.loads(max(lab.root.glob(".labq/ledger/*/entry.json")).read_text())
        return entry["submit"]["jobs"][0]["job"]["search"]["history"]["observations"]

    describe(lab, "budget = 14")
    text = (lab.root / "labq.toml").read_text()
    lines = [line for line in text.splitlines() if not line.startswith(("space", "search"))]
    lab.describe("\n".join([*lines, "grid = { x = [0, 0.3, 0.6, 0.8, 1, 7], kind = ['a', 'b'] }"]))
    lab.labq("run")
    describe(lab, "budget = 14")
    assert "starting 4 runs" in lab.labq("run", "-j1").stderr
    assert len(history()) == 10 and history()["2"]["last"] == pytest.approx(1 / 12)

    describe(lab, "budget = 15")
    lab.write("train.sh", (lab.root / "train.sh").read_text() + "true\n")
    assert "14 finished runs made with" in lab.labq("run").stderr
    assert history() == {}


def test_stale_runs_are_done_again_with_their_values_the_stopped_ones_too(lab):
    describe(lab, "budget = 6, stop_early = true")
    lab.labq("run", "-j1")
    before = drawn(lab), lab.states()
    assert "stopped" in before[1]
    lab.write("train.sh", (lab.root / "train.sh").read_text() + "true\n")
    assert "starting 6 runs" in lab.labq("run", "-j1", "--rerun", "stale").stderr
    assert (drawn(lab), lab.states()) == before and len(lab.marked("started")) == 12

    describe(lab, "budget = 6, stop_early = true")
    assert "made with" in lab.labq("run").stderr
    lab.labq("accept")
    assert "made with" not in lab.labq("run").stderr


def test_cancelled_runs_go_on_with_their_values_and_their_numbers(lab):
    describe(lab, "budget = 8, stop_early = true")
    (lab.marks / "hold-3").touch()
    lab.labq("run", "-j1", "--detach")
    until(lambda: len(lab.marked("started")) == 3)
    assert [bool(params) for params in drawn(lab)] == [True] * 3 + [False] * 5
    assert "Nothing to start" in lab.labq("run", "--detach").stderr
    lab.labq("cancel", "--all")
    (lab.marks / "hold-3").unlink()
    assert "starting 6 runs" in lab.labq("run", "-j1").stderr
    assert_has_spent(lab, 8)


def test_a_search_holds_most_runs_back_so_that_they_can_learn(lab):
    describe(lab, "budget = 20", more="[targets.local]\nslots = 8")
    for number in range(20):
        (lab.marks / f"hold-{number + 1}").touch()
    lab.labq("run", "--detach")
    until(lambda: len(lab.marked("started")) == 5)
    assert "its search does 5 runs at once" in lab.labq("why", "tune.6.0").stdout
    assert lab.states().count("running") == 5


def test_a_checkpoint_in_writable_data_may_be_named_by_what_is_drawn(lab):
    toml = """
        data.models = { path = "models", writable = true }
        [jobs.tune]
        command = '''echo '{"loss": '{x}'}' | tee {data.models}/PLACE > $LABQ_METRICS'''
        space.x.uniform = [0, 1]
        search = { metric = "loss", goal = "min", budget = 3 }
        resume = true
        checkpoint = "{data.models}/PLACE"
    """
    lab.describe(toml.replace("PLACE", "last"))
    assert "would go on from the checkpoint of" in lab.refusal("run")
    lab.describe(toml.replace("PLACE", "{seed}"))
    lab.labq("run")
    assert len(list((lab.root / "models").iterdir())) == 3


def test_failed_and_diverged_runs_are_bad_and_are_not_tried_again(lab):
    lab.describe("""
        [jobs.tune]
        command = '''[ {x} != fails ] && echo '{"loss": '{x}'}' > $LABQ_METRICS'''
        space.x = [1, 2, "fails", "NaN"]
        search = { metric = "loss", goal = "min", budget = 9 }
    """)
    said = lab.labq("run", code=1).stderr
    assert "has only 4 configurations" in said and "To retry" not in said
    assert said.count("it diverged") == lab.labq("status").stdout.count("it diverged") == 1
    assert sorted(str(params["x"]) for params in drawn(lab)) == ["1", "2", "NaN", "fails"]
    assert "3 done, 1 failed" in lab.labq("run").stderr
    assert [run["attempts"] for run in lab.runs().values()] == [1] * 4
    assert "Best so far: x=1" in lab.labq("results").stdout
    failed = next(id for id, run in lab.runs().items() if run["state"] == "failed")
    lab.labq("run", failed, code=1)
    assert lab.runs()[failed]["attempts"] == 2


def test_a_metric_that_never_appears_ends_the_search_with_the_names_that_did(lab):
    toml = """
        [jobs.tune]
        command = '''echo '{"valid_loss": '{x}', "accuracy": 1}' > $LABQ_METRICS'''
        space.x.uniform = [0, 1]
        search = { metric = "NAME", goal = "min", budget = 7 }
        retries = 2
    """
    lab.describe(toml.replace("NAME", "val_loss"))
    said = lab.labq("run", "--trial", code=1).stderr
    assert "has reported no `val_loss`" in said and "such as `valid_loss`" in said
    said = lab.labq("run", "-j1", code=1).stderr
    assert "has reported `val_loss`" in said and "accuracy, valid_loss" in said
    assert lab.states() == ["done"] * 3 + ["blocked"] * 4
    assert "accuracy, valid_loss" in lab.refusal("run")
    lab.describe(toml.replace("NAME", "valid_loss"))
    assert "starting 4 runs" in lab.labq("run").stderr
    assert lab.states() == ["done"] * 7


def test_a_search_goes_on_once_the_file_with_its_metric_is_named(lab):
    toml = """
        [jobs.tune]
        command = '''echo '{"score": '{x}'}' > summary.json'''
        space.x.uniform = [0, 1]
        search = { metric = "score", goal = "min", budget = 5 }
    """
    lab.describe(toml)
    lab.labq("run", "-j1", code=1)
    lab.describe(toml + "    metric_files = 'summary.json'")
    lab.labq("run")
    assert lab.states() == ["done"] * 5


def test_a_program_that_always_fails_does_not_use_up_the_budget(lab):
    lab.describe("""
        [jobs.tune]
        command = '''cat $MARKS/mended && echo '{"loss": '{x}'}' > $LABQ_METRICS'''
        space.x.uniform = [0, 1]
        search = { metric = "loss", goal = "min", budget = 12 }
    """)
    assert "have all failed" in lab.labq("run", "-j1", code=1).stderr
    assert lab.states() == ["failed"] * 10 + ["blocked"] * 2
    (lab.marks / "mended").touch()
    lab.labq("run")
    assert lab.states() == ["done"] * 12


def test_a_run_is_stopped_by_a_librarys_file_and_keeps_what_it_would_resume_from(lab):
    lab.write(
        "train.sh",
        """
        echo epoch,loss > history.csv
        if mkdir "$MARKS/first"; then seq -f '%g,0.1' 6 >> history.csv; exit; fi
        echo saved > "$LABQ_OUT/checkpoint"
        echo 1,nan >> history.csv
        sleep 600
        """,
    )
    lab.describe("""
        [jobs.tune]
        command = "sh train.sh {x}"
        space.x.log_int = [1, 1000]
        search = { metric = "loss", goal = "min", budget = 2, stop_early = true }
        metric_files = "history.csv"
        resume = true
    """)
    lab.labq("run", "-j1")
    assert lab.states() == ["done", "stopped"]
    assert lab.saved("tune.2.0", "checkpoint") == "saved\n"
    assert not list(lab.root.glob(".labq/carried/*"))
    assert [row["diverged"] for row in lab.json("results")["rows"]] == [0, 1]


def test_options_and_trials_reach_into_the_space(lab):
    describe(lab, "budget = 3", more="defaults.epochs = 12")
    assert "--x 0.5 --kind a" in lab.labq("run", "--dry-run").stdout
    lab.labq("run", "--trial")
    assert lab.marked("started")[0].split()[2:] == ["0.5", "a"]
    lab.labq("run", "-p", "kind=b", "-p", "epochs=2")
    assert {(params["kind"], params["epochs"]) for params in drawn(lab)} == {("b", 2)}
    assert "each configuration once" in lab.refusal("run", "-r", "2")
    assert len({it["config"] for it in observations(lab.root)}) == 3


def test_a_job_after_a_search_gets_the_runs_that_finished(lab):
    later = """[jobs.list]
        after = "tune"
        command = "ls {after.tune} > {out}/runs"
        [jobs.test]
        from = "tune"
        command = "cp {from}/model {out}"
    """
    describe(lab, "budget = 6, stop_early = true", more=later)
    lab.labq("run", "-j1")
    done = [id for id, run in lab.runs("tune").items() if run["state"] == "done"]
    assert len(done) < 6 and lab.saved("list.1.0", "runs").split() == done
    assert lab.states("test") == ["done"] * len(done)
    assert not any(run["stale"] for run in lab.runs().values())


def test_results_and_plots_show_the_course_of_a_search(lab):
    describe(lab, "budget = 10, stop_early = true")
    lab.labq("run", "-j1")
    runs = list(lab.runs().values())
    table = lab.labq("results").stdout
    assert "Best so far: x=" in table and "flatter" in table and 'job = "tune", best' in table
    assert "By parameter" in table

    (search,) = lab.json("results")["searches"]
    assert [it["params"] for it in search["runs"]] == [run["params"] for run in runs]
    assert [it["state"] for it in search["runs"]] == [run["state"] for run in runs]
    finals = [it["value"] if it["state"] == "done" else float("inf") for it in search["runs"]]
    assert [it["best"] for it in search["runs"]] == [min(finals[: n + 1]) for n in range(10)]

    drawing = lab.labq("plot", "loss")
    assert "best so far" in drawing.stdout and "flatter" in drawing.stderr
    for name in ("all.svg", "all.png"):
        lab.labq("plot", "loss", "-o", name)
    assert all(f">{label}<" in (lab.root / "all.svg").read_text() for label in ("x", "kind", "b"))
    lab.labq("plot", "loss", "--against", "x", "-o", "x.svg")
    assert ">kind<" not in Path(lab.root / "x.svg").read_text()
    assert "no parameter" in lab.refusal("plot", "loss", "--against", "y")
    assert len(lab.json("plot", "loss", "--against", "step")["lines"]) == lab.states().count("done")


@pytest.mark.parametrize(
    ("space", "said"),
    [
        ("{ log = [0, 1] }", "above 0"),
        ("{ uniform = [2, 1] }", "backwards"),
        ("{ uniform = [1, 1] }", "only one value"),
        ("{ uniform = [0, inf] }", "too wide"),
        ("{ uniform = [nan, 1] }", "too wide"),
        ("{ int = [1, 2.5] }", "whole numbers"),
        ("{ int = [1, 2, 3] }", "two numbers"),
        ("{ log = ['1e-5', 1] }", "two numbers"),
        ("{ unifrom = [0, 1] }", "`uniform`"),
        ("{ log = [1, 2], int = [1, 2] }", "one range"),
        ("{ lr = { log = [1, 2] } }", '"x.lr"'),
        ("0.1", "`defaults`"),
        ("[]", "no values"),
        ("[1, 1.0]", "twice"),
    ],
)
def test_a_bad_range_is_refused_with_its_line(lab, space, said):
    describe(lab, "budget = 3", space=f"x = {space}")
    message = lab.refusal("run")
    assert said in message and "labq.toml:4" in message


def test_the_winners_of_a_search_are_confirmed_once_it_has_ended(lab):
    later = """goals.other = 'max'
        [jobs.confirm]
        from = { job = "tune", best = 1 }
        reps = 2
        command = "echo {x} > {out}/x"
    """
    describe(lab, "budget = 6, stop_early = true", more=later)
    assert "waits for the winners" in lab.labq("run", "--detach").stderr
    lab.labq("wait")
    lab.labq("run", "--name", "other", "--", "true")
    assert "confirm has not started" in lab.labq("status", "tune").stderr
    assert "confirm has not started" not in lab.labq("status", "other").stderr
    lab.labq("run")
    best = min(drawn(lab), key=final_loss)
    assert [run["params"] for run in lab.runs("confirm").values()] == [best] * 2


def test_a_change_of_space_is_refused_while_runs_are_queued_and_a_lower_budget_is_named(lab):
    describe(lab, "budget = 4")
    (lab.marks / "hold-1").touch()
    lab.labq("run", "-j1", "--detach")
    until(lambda: lab.marked("started"))
    assert "3 queued runs with space" in lab.refusal("run", "-p", "kind=a")
    describe(lab, "budget = 2")
    assert "more runs than its budget" in lab.labq("run", "--detach").stderr
    (lab.marks / "hold-1").unlink()
    lab.labq("wait")
    describe(lab, "budget = 2", space="x = { uniform = [0, 1] }, kind = ['a'], fold = [0, 1]")
    assert "could not be compared" in lab.refusal("run")


def test_winners_come_from_what_the_search_describes_now(lab):
    later = "[jobs.confirm]\nfrom = { job = 'tune', best = 1 }\ncommand = 'true'"
    describe(lab, "budget = 2", space="x = { uniform = [0.2, 0.4] }, kind = ['a']")
    lab.labq("run")
    describe(lab, "budget = 2", later, space="x = { uniform = [5, 6] }, kind = ['a']")
    lab.labq("run", "confirm")
    assert [run["params"]["x"] >= 5 for run in lab.runs("confirm").values()] == [True]


def test_a_search_gets_past_its_first_failures_and_retries_what_ran_out_of_time(lab):
    describe(lab, "budget = 4", "max_failures = 1\ntime = '1s'")
    (lab.marks / "hold-1").touch()
    lab.labq("run", "-j1", code=1)
    assert lab.states() == ["failed"] + ["cancelled"] * 3
    lab.labq("run", "-j1", code=None)
    assert lab.runs()["tune.1.0"]["attempts"] == 1 and lab.runs()["tune.2.0"]["attempts"] == 1
    (lab.marks / "hold-1").unlink()
    lab.labq("run", "--time", "10m")
    assert lab.states() == ["done"] * 4


def test_a_stopped_run_that_is_named_gets_advice_that_finishes_it(lab):
    describe(lab, "budget = 6, stop_early = true")
    lab.labq("run", "-j1")
    stopped, before = next(it for it in lab.runs().items() if it[1]["state"] == "stopped")
    said = lab.labq("run", stopped).stderr
    assert "`stop_early = false`, and add `--rerun all`" in said and "budget" not in said
    describe(lab, "budget = 6, stop_early = false")
    lab.labq("run", stopped, "--rerun", "all")
    after = lab.runs()[stopped]
    assert (after["state"], after["params"]) == ("done", before["params"])


def test_the_advice_to_rerun_a_changed_search_covers_just_the_runs_in_its_space(lab):
    describe(lab, "budget = 4", space="x = [0.1, 0.2], kind = ['a', 'b']")
    lab.labq("run")
    describe(lab, "budget = 2, method = 'random', seed = 7", space="x = [0.1, 0.2], kind = ['a']")
    assert "--rerun stale" not in lab.labq("run").stderr

    lab.write("train.sh", (lab.root / "train.sh").read_text() + "true\n")
    said = lab.labq("run").stderr
    assert "2 finished runs made with" in said and "`--rerun stale`" in said
    assert "`budget`" not in said
    assert "starting 2 runs" in lab.labq("run", "--rerun", "stale").stderr
    assert [line.split()[3] for line in lab.marked("started")[4:]] == ["a", "a"]
    assert "--rerun stale" not in lab.labq("run").stderr


def test_runs_with_other_defaults_are_not_pooled_by_parameter(lab):
    for epochs, budget in [(1, 3), (2, 2)]:
        describe(lab, f"budget = {budget}", more=f"defaults.epochs = {epochs}")
        lab.labq("run")
    assert "of the runs with epochs=2" in lab.labq("results").stdout
    (search,) = lab.json("results")["searches"]
    assert [run["params"]["epochs"] for run in search["runs"]] == [2, 2]
