"""Metrics in the files that programs write anyway. The real libraries wrote tests/data/metrics/."""

import json
import re
import shutil
from pathlib import Path

import pandas
import pytest
from harness import CHECKOUT, GATED, until
from test_contract import user  # noqa: F401

RECORDED = CHECKOUT / "tests/data/metrics"
HALVING = {step * 10: 1 / 2**step for step in range(1, 6)}


def read(lab, *names):
    """Returns each metric's values by step, and the warnings."""
    result = lab.labq("results", "-f", "curves", *names)
    found = json.loads(result.stdout)["curves"]
    points = {it["metric"]: dict(zip(it["steps"], it["values"], strict=True)) for it in found}
    return points, result.stderr


def curves(lab, *names):
    return read(lab, *names)[0]


def finished(lab, *libraries, keys=""):
    """Returns the `saves/` of a run that has written what these libraries did."""
    copies = [f"cp -r {RECORDED / name}/. ." for name in libraries]
    lab.describe(f"[jobs.a]\ncommand = {json.dumps('; '.join(['true', *copies]))}\n{keys}")
    lab.labq("run")
    return Path(lab.runs()["a.1.0"]["dir"]) / "saves"


def column(path, step, name):
    table = pandas.read_csv(path)
    return table.set_index(step)[name].dropna().to_dict()


@pytest.mark.parametrize("library", ["torch", "tensorboardx"])
def test_event_files_give_their_scalars_and_nothing_else(lab, library):
    finished(lab, library)
    found, warnings = read(lab)
    assert found.pop("Loss/train") == HALVING and warnings == ""
    assert found.pop("double", {1: 0.1}) == {1: 0.1}
    # `add_scalars` writes one tag into two folders, which must not be taken for one curve.
    assert {name.split("/")[0].split("_")[-1]: it[50] for name, it in found.items()} == {
        "train": 5 / 8,
        "val": 5 / 16,
    }


def test_keras_gives_its_table_and_the_scalars_of_tensorflow(lab):
    saves = finished(lab, "keras")
    found, warnings = read(lab)
    for name, tag in [("loss", "train/epoch_loss"), ("val_loss", "validation/epoch_loss")]:
        assert found[name] == column(saves / "training.log", "epoch", name)
        assert found[tag] == pytest.approx(found[name], rel=1e-6) and len(found[tag]) == 4
    assert warnings == "" and not [name for name in found if "histogram" in name]


def test_lightnings_two_loggers_count_once_and_either_will_do(lab):
    saves = finished(lab, "lightning")
    table = saves / "csv/lightning_logs/version_0/metrics.csv"
    expected = {name: column(table, "step", name) for name in ("train_loss", "val_loss")}
    assert read(lab) == (expected, "")
    shutil.move(saves / "csv", lab.folder)
    assert read(lab) == (expected, "")
    shutil.rmtree(saves / "tb")
    shutil.move(lab.folder / "csv", saves)
    assert read(lab) == (expected, "")


def test_the_trainers_latest_sound_checkpoint_has_the_history(lab):
    last = finished(lab, "transformers") / "out/checkpoint-12/trainer_state.json"
    history = json.loads(last.read_text())["log_history"]
    expected = {row["step"]: row["eval_loss"] for row in history if "eval_loss" in row}
    found, warnings = read(lab)
    assert found["eval_loss"] == expected and warnings == "" and "max_steps" not in found

    last.write_text(last.read_text()[:300])
    found, warnings = read(lab)
    assert list(found["eval_loss"]) == [4, 8] and "checkpoint-12/trainer_state.json" in warnings


def test_the_trainers_losses_come_before_its_bookkeeping(lab):
    finished(lab, "transformers")
    titles = re.findall(r"^a: (\w+),", lab.labq("results").stdout, re.MULTILINE)
    assert titles[:2] == ["eval_loss", "loss"] and "eval_runtime" in titles


def test_a_torn_record_is_passed_over_and_a_damaged_file_costs_only_itself(lab):
    (path,) = (finished(lab, "tensorboardx") / "logs").glob("*tfevents*")
    whole = path.read_bytes()
    for torn in (whole[:-3], whole[:-30] + bytes(500), whole + whole[:7], whole + bytes(64)):
        path.write_bytes(torn)
        found, warnings = read(lab)
        assert found["Loss/train"] == HALVING and warnings == ""
    for at in (3, len(whole) // 2):
        path.write_bytes(whole[:at] + b"\xff\xfe" + whole[at + 2 :])
        found, warnings = read(lab)
        assert len(found) == 2 and "Loss/train" not in found
        assert f"{path.name}: it is damaged" in warnings


def test_a_later_attempt_replaces_what_it_redoes_and_a_fresh_start_is_named(lab):
    saves = finished(lab)
    for version, rows in [(9, "1,9\n2,8\n3,7\n4,6\n"), (10, "3,5\n")]:
        lab.write(saves / f"logs/version_{version}/metrics.csv", f"step,loss\n{rows}")
    assert read(lab) == ({"loss": {1: 9, 2: 8, 3: 5}}, "")
    lab.write(saves / "logs/version_11/metrics.csv", "step,loss\n1,4\n")
    found, warnings = read(lab)
    assert found == {"loss": {1: 4}} and "`loss` starts again" in warnings


TABLE = "epoch,loss,model,acc\n1,0.5,big,\n2,0.25,big,0.75\n"


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r").rstrip().encode(),
        TABLE.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + TABLE.replace(",", ";").replace(".", ",")).encode(),
        TABLE.replace(",", " , ").replace("big", "größer").encode("cp1252"),
        b'\n"Epoch","loss","acc",\n"1","0.5","NA",\n,,,\n"2","0.25","0.75",\n\n',
        b",epoch,loss,acc\n0,1,0.5,\n,epoch,loss,acc\n1,2,0.25,0.75\n2,3",
        b'[{"epoch": 1, "loss": 0.5, "acc": null},\n {"epoch": 2, "loss": 0.25, "acc": 0.75}]',
        '{"epoch": [1, 2], "loss": [0.5, 0.25], "acc": [null, 0.75]}'.encode("utf-16"),
        b'{"epoch": 1, "loss": 0.5}\r\n{"epoch": 2, "loss": "0.25", "acc": 0.75}\r\n{"epoch": 3',
    ],
    ids=range(10),
)
def test_a_named_file_is_read_however_it_was_saved(lab, saved):
    (finished(lab, keys="metric_files = 'history.*'") / "history.txt").write_bytes(saved)
    assert read(lab) == ({"loss": {1: 0.5, 2: 0.25}, "acc": {2: 0.75}}, "")


def test_named_files_serve_finished_runs_and_what_is_unclear_is_named(lab):
    saves = finished(lab)
    for fold in (0, 1):
        summary = {"mean": {"Dice": fold / 2, "HD": float("nan")}, "cases": [{"Dice": 9}]}
        lab.write(saves / f"m/fold_{fold}/summary.json", json.dumps(summary, indent=4))
    lab.write(saves / "scores.csv", "metric,value\nf1,0.5\nauc,0.25\n")
    lab.write(saves / "counts.csv", 'step,tokens\n1,12\n2,"1,234"\nmean,7\n')
    lab.write(saves / "broken.json", "{oops")
    lab.write(saves / "eeg.csv", "epoch,channel,volts\n1,2,3\n")
    assert "metric_files" in lab.labq("results").stderr

    names = ["**/summary.json", "scores.csv", "counts.csv", "broken.json"]
    lab.describe(f"[jobs.a]\ncommand = 'true'\nmetric_files = {json.dumps(names)}")
    found, warnings = read(lab)
    assert {name: it[1] for name, it in found.items() if "HD" not in name} == {
        **{"fold_0/mean/Dice": 0, "fold_1/mean/Dice": 0.5},
        **{"f1": 0.5, "auc": 0.25, "tokens": 12},
    }
    assert "2 lines of" in warnings and "broken.json: it is no JSON" in warnings
    assert not lab.runs()["a.1.0"]["stale"]


def test_the_trainers_evaluation_after_its_last_checkpoint_comes_from_its_log(lab):
    state = {"epoch": 2.0, "global_step": 16, "log_history": [{"step": 8, "eval_loss": 0.49651}]}
    lab.write("state", json.dumps(state))
    lab.write(
        "printed",
        """
        {'eval_loss': '0.4965', 'epoch': '1'}
        Writing model shards: 100%\r{'eval_loss': '0.02358', 'epoch': '2'}
        {'train_runtime': '0.4622', 'train_loss': '0.3228', 'epoch': '2'}
        {'eval_loss': '3.727', 'epoch': '2'}
        """,
    )
    lab.labq("run", "--", "cp state {out}/trainer_state.json; cat printed")
    assert read(lab) == ({"eval_loss": {8: 0.49651, 16: 0.02358}}, "")


def test_the_trainers_evaluations_of_other_data_do_not_pass_for_its_last_validation(lab):
    state = json.loads((finished(lab, "test_set") / "out/trainer_state.json").read_text())
    losses = [row["eval_loss"] for row in state["log_history"] if "eval_loss" in row]
    first, last, again, test, other_test = losses
    assert again == last and len(set(losses)) == 4
    found, warnings = read(lab)
    for name in ("eval_loss", "eval/loss"):
        assert found[name] == {4: first, 8: last}
        finals = [found[f"{prefix}/{name}"] for prefix in ("final", "final_2", "final_3")]
        assert finals == [{8: again}, {8: test}, {8: other_test}]
    assert warnings == ""


@pytest.mark.parametrize(
    ("first_step", "expected"),
    [(0, {"eval_loss": {0: 9, 8: 5}}), (8, {"eval_loss": {8: 9}, "final/eval_loss": {8: 5}})],
)
def test_only_an_evaluation_of_the_untrained_model_is_continued(lab, first_step, expected):
    history = [{"step": first_step, "eval_loss": 9}]
    history += [{"step": 8, "train_runtime": 1}, {"step": 8, "eval_loss": 5}]
    history += [{"step": 8, "trainset_loss": 2}]
    (finished(lab) / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert curves(lab) == {"train_runtime": {8: 1}, "trainset_loss": {8: 2}, **expected}


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("history.json", '{"acc": [1, 5]}', {"acc": [1, 5]}),
        ("train_log.csv", "loss,acc\n9,1\n8,5\n", {"loss": [9, 8], "acc": [1, 5]}),
        ("kfold.csv", "loss,acc\n9,1\n7,5\n", {"mean/loss": [8], "mean/acc": [3]}),
        ("r.json", '{"iou_per_class": [1, 5]}', {"mean/iou_per_class": [3]}),
        ("r.json", '{"folds": [{"acc": 1}, {"acc": 5}]}', {"mean/folds/acc": [3]}),
        ("r.json", '{"log_loss": [1, 5]}', {"last/log_loss": [1, 5], "mean/log_loss": [3]}),
        (
            "log.json",
            '{"loss": [9, 8, 7], "dice": [1, 5]}',
            {"loss": [9, 8, 7], "last/dice": [1, 5], "mean/dice": [3]},
        ),
    ],
)
def test_the_last_of_a_list_is_the_result_only_if_the_list_is_a_curve(lab, file, text, expected):
    (finished(lab, keys=f"metric_files = '{file}'") / file).write_text(text)
    assert {name: list(it.values()) for name, it in curves(lab).items()} == expected


def test_a_list_that_may_be_a_curve_or_folds_has_no_winner_until_the_user_chooses(lab):
    lab.write("given", '{"acc": [K, 1]}')
    lab.describe("[jobs.a]\ncommand = 'sed s/K/{k}/ given > r.json'\nmetric_files = 'r.json'")
    lab.labq("run", "-p", "k=3,7")
    assert "`last/acc` if they are a curve" in lab.labq("results", "-m", "acc", code=2).stderr
    assert lab.labq("results").stdout.count("No winner: the values of `acc` have no steps") == 2
    assert "Best: k=7, ahead of k=3 by 2.0" in lab.labq("results", "-m", "mean/acc").stdout


def test_a_later_evaluation_at_step_0_adds_to_a_curve(lab):
    saves = finished(lab)
    for number, rows in enumerate(["0,5\n1,1\n2,7", "0,6"]):
        (saves / f"version_{number}").mkdir()
        (saves / f"version_{number}/metrics.csv").write_text(f"step,val_loss\n{rows}\n")
    assert read(lab) == ({"val_loss": {0: 5, 1: 1, 2: 7, 3: 6}}, "")


def test_a_file_of_test_scores_does_not_replace_the_validation_curve(lab):
    saves = finished(lab, "test_set", keys="metric_files = 'test_results.json'")
    before = curves(lab)
    (saves / "test_results.json").write_text('{"eval_loss": 7}')
    assert curves(lab) == {**before, "test/eval_loss": {1: 7}}


def test_a_title_above_the_header_is_passed_over(lab):
    (finished(lab) / "log.csv").write_text("Week 3,,\n\nepoch,loss,acc\n1,0.5,0.25\n")
    assert read(lab) == ({"loss": {1: 0.5}, "acc": {1: 0.25}}, "")


def test_what_pandas_and_the_trainer_save_by_default(lab):
    saves = finished(lab, keys="metric_files = ['*.json', 'cv.csv', 'report.csv']")
    pandas.DataFrame({"epoch": [0, 1], "loss": [3, 2]}).to_csv(saves / "history.csv")
    pandas.DataFrame({"epoch": [0, 1], "mae": [5, 4]}, index=[2, 10]).to_json(
        saves / "history.json"
    )
    folds = {"fit_time": [1, 3], "score_time": [1, 1], "test_score": [0.5, 1], "r2": [1, None]}
    pandas.DataFrame(folds).to_csv(saves / "cv.csv")
    pandas.DataFrame({"recall": {0: 0.1, "macro avg": 0.3}}).to_csv(saves / "report.csv")
    (saves / "nested.json").write_text('{"val": {"dice_curve": [1, 2]}}')
    for name in ("test_results", "all_results"):
        (saves / f"{name}.json").write_text('{"test_acc": 0.8}')
    found, warnings = read(lab)
    assert warnings == "" and {name: list(it.values()) for name, it in found.items()} == {
        "loss": [3, 2],
        "mae": [5, 4],
        "fit_time": [2],
        "score_time": [1],
        "test_score": [0.75],
        "r2": ["NaN"],
        "0/recall": [0.1],
        "macro avg/recall": [0.3],
        "val/dice_curve": [1, 2],
        "test_acc": [0.8],
    }


@pytest.mark.parametrize(
    ("columns", "diverged"),
    [
        ({"loss": [1, 0.9, None, None], "test_acc": [None, None, None, 0.1]}, 1),
        ({"loss": [1, 0.9, None, None], "val_acc": [None, None, 0.1, None]}, 1),
        ({"loss": [1, 0.9, 0.8, None], "test_acc": [None, None, None, 0.1]}, 0),
        ({"loss": [1, None, None, None], "train_loss": [4, 3, 2, 1]}, 0),
    ],
)
def test_gaps_that_pandas_writes_for_nan_are_told_from_other_gaps(lab, columns, diverged):
    pandas.DataFrame({"epoch": range(4), **columns}).to_csv(finished(lab) / "log.csv", index=False)
    assert lab.json("results", "-m", "loss")["rows"][0]["diverged"] == diverged


def test_a_step_may_have_a_line_of_its_own_and_a_number_may_have_a_colour(lab):
    lab.write(
        "log.txt", "Epoch 3\nloss: \x1b[1;32m0.5\x1b[0m\nEpoch 4\n\x1b[31mloss\x1b[0m: 0.25\n"
    )
    for metrics in (
        r"['Epoch (?<step>\d+)', 'loss: (?<loss>\S+)']",
        r"{ epoch = 'Epoch (\d+)', loss = 'loss: ([\d.]+)' }",
    ):
        lab.describe(f"[jobs.a]\ncommand = 'cat log.txt'\nmetrics = {metrics}")
        lab.labq("run")
        assert read(lab) == ({"loss": {3: 0.5, 4: 0.25}}, "")


def test_curves_are_live_on_every_target_and_arrive_without_their_files(bed, user):  # noqa: F811
    shutil.copytree(RECORDED / "torch/logs", bed.shared / "logs")
    user.describe(f"""
        [jobs.a]
        command = '''
            cp -r {bed.shared}/logs .; printf 'epoch,val_loss\\n1,3\\n' > {{out}}/history.csv
            until [ -e $MARKS/gate ]; do sleep 0.1; done; echo 2,1 >> {{out}}/history.csv'''
        fetch = false
    """)
    user.labq(*user.run, "--detach")
    until(lambda: curves(user).get("val_loss") == {1: 3} and curves(user)["Loss/train"] == HALVING)
    bed.open_gate()
    user.labq("wait")
    found = curves(user)
    assert found["val_loss"] == {1: 3, 2: 1} and found["Loss/train"] == HALVING
    saves = user.outside(Path(user.runs()["a.1.0"]["dir"])) / "saves"
    assert (saves / "history.csv").exists() == ("local" in user.run)


@pytest.mark.parametrize(
    ("text", "expected", "warning"),
    [
        (
            "epoch,split,loss\n0,train,4\n0,val,5\n1,train,3",
            {"train/loss": [4, 3], "val/loss": [5]},
            "",
        ),
        (
            "epoch,step,loss\n0,0,9\n0,1,8\n0,2,7\n1,0,5\n1,1,4\n",
            {"loss": [7, 4]},
            "several values",
        ),
        ("epoch,loss\n0,9\n1,8\n2,1\n3,0\n2,7\n", {"loss": [9, 8, 7]}, ""),
        ("epoch,loss\n0,9\n1,1\n0,8\n1,7\n", {"loss": [8, 7]}, "starts again"),
        ("epoch,loss\n2,7\n1,8\n0,9\n", {"loss": [9, 8, 7]}, ""),
        ("epoch,loss\n0,9\n1,1\n2,\n", {"loss": [9, 1, "NaN"]}, ""),
        ("step,loss,test\n0,9,\n1,1,\n2,,5\n", {"loss": [9, 1], "test": [5]}, ""),
        ("fold,acc\n0,9\n1,1\n", {"acc": [5], "fold_0/acc": [9], "fold_1/acc": [1]}, ""),
        (
            "fold,epoch,a\n0,3,9\n1,7,1\n",
            {"a": [5], "fold_0/a": [9], "fold_1/a": [1]},
            "",
        ),
        ("fold,a\nK1,9\nK2,1\nstd,4\n", {"a": [5], "K1/a": [9], "K2/a": [1], "std/a": [4]}, ""),
        ("fold,a\n0,\n1,1\n", {"a": ["NaN"], "fold_1/a": [1]}, ""),
        ("step,tag,value\n0,a,9\n1,b,1\n", {"a": [9], "b": [1]}, ""),
        (",0\nacc,9\n", {"acc": [9]}, ""),
        ("model,acc\nbig,9\n", {"acc": [9]}, ""),
        (
            '[{"split": "test", "a": 6}, {"split": "train", "a": 9}]',
            {"test/a": [6], "train/a": [9]},
            "",
        ),
        (
            '{"a": 9, "b": [5, 3], "log": [{"step": 1, "a": 2}]}',
            {"a": [9], "last/b": [5, 3], "mean/b": [4], "log/a": [2]},
            "",
        ),
    ],
    ids=range(16),
)
def test_rows_of_different_things_never_pass_for_one_curve(lab, text, expected, warning):
    lab.write("given", text)
    lab.describe("[jobs.a]\ncommand = 'cp given table'\nmetric_files = 'table'\nfetch = false")
    lab.labq("run")
    folder = Path(lab.runs()["a.1.0"]["dir"])
    # The digest and the file itself must each give the same.
    for part in (folder / "saves", folder / ".found-metrics"):
        aside = part.rename(lab.folder / "aside")
        found, warnings = read(lab)
        assert {name: list(curve.values()) for name, curve in found.items()} == expected
        assert warning in warnings if warning else warnings == ""
        aside.rename(part)


def test_a_resumed_run_has_what_its_files_say_in_the_end(lab):
    lab.describe("""
        [jobs.a]
        command = '''
            [ -e r.csv ] || echo loss > r.csv; echo $LABQ_ATTEMPT >> r.csv
            echo "{\\"acc\\": -$LABQ_ATTEMPT}" > r.json; [ $LABQ_ATTEMPT = 3 ]'''
        metric_files = "r.*"
        resume = true
        retries = 2
    """)
    lab.labq("run")
    of_list = {"last/loss": {1: 1, 2: 2, 3: 3}, "mean/loss": {1: 2}}
    assert read(lab) == ({**of_list, "acc": {1: -3}}, "")


def test_at_does_not_match_steps_that_labq_has_made_up(lab):
    saves = finished(lab, keys="metric_files = '*.json'")
    lab.write(saves / "log.csv", "epoch,val_loss\n0,3\n1,1\n2,2\n")
    lab.write(saves / "history.json", '{"acc": [4, 5, 6], "own_loss": [3, 2, 1]}')
    picked = [lab.json("results", "-m", "acc", "--at", at) for at in ("val_loss", "own_loss")]
    assert [it["rows"][0]["mean"] for it in picked] == [None, 6]


@pytest.mark.parametrize("keys", ["", "fetch = false"])
def test_a_last_line_without_its_end_counts_only_if_the_run_is_done(lab, keys):
    command = r"printf 'epoch,loss\n1,0.25\n2,0.1' > log.csv; [ {end} = done ] || kill -9 $$"
    grid = "grid.end = ['done', 'killed']"
    lab.describe(f"[jobs.a]\ncommand = {json.dumps(command)}\n{grid}\n{keys}")
    lab.labq("run", code=1)
    assert read(lab, "a.1") == ({"loss": {1: 0.25, 2: 0.1}}, "")
    assert read(lab, "a.2") == ({"loss": {1: 0.25}}, "")


def test_a_number_that_keras_did_not_finish_is_passed_over_although_the_run_is_done(lab):
    path = finished(lab, "keras") / "training.log"
    whole, expected = path.read_bytes().rstrip(), column(path, "epoch", "val_loss")
    path.write_bytes(whole)
    assert curves(lab)["val_loss"] == expected
    path.write_bytes(whole[: whole.rindex(b",") + 4])
    assert curves(lab)["val_loss"] == dict(list(expected.items())[:-1])


def test_all_runs_of_a_job_give_a_metric_the_same_name(lab):
    write = r"""
        for split in $2; do
            mkdir -p logs/n$1_$split; printf "step,loss\n1,$1\n" > logs/n$1_$split/metrics.csv
        done
    """
    lab.write("write.sh", write)
    lab.describe("""
        [jobs.a]
        command = "sh write.sh {n} {splits}"
        configs = [
            { n = 1, splits = "val" },
            { n = 2, splits = "train val" },
            { n = 3, splits = "train" },
            { n = 4, splits = "train val" },
        ]
    """)
    lab.labq("run")
    found = json.loads(lab.labq("results", "-f", "curves").stdout)["curves"]
    assert sorted((it["metric"], *it["values"]) for it in found) == [
        *[("train/loss", n) for n in (2, 3, 4)],
        *[("val/loss", n) for n in (1, 2, 4)],
    ]


def by_run(lab):
    result = lab.labq("results", "-f", "curves")
    return {it["run"]: it["values"] for it in json.loads(result.stdout)["curves"]}, result.stderr


def test_runs_that_work_in_place_one_after_another_each_have_their_own_rows(lab):
    lab.write("old/metrics.csv", "step,stale\n1,5\n")
    job = "[ -e log.csv ] || echo epoch,loss > log.csv; echo 1,{n} >> log.csv"
    lab.labq("run", "--name", "a", "-p", "n=1,2,3", "--in-place", "-j", "1", "--", job)
    assert by_run(lab) == ({"a.1.0": [1], "a.2.0": [2], "a.3.0": [3]}, "")


def test_runs_that_work_in_place_at_once_have_only_what_is_surely_theirs(lab):
    (events,) = (RECORDED / "tensorboardx/logs").glob("*tfevents*")
    table = r"printf 'step,loss\n1,{n}\n'"
    # torch puts its pid into the name of an event file.
    jobs = {
        "named": f"mkdir -p out/n{{n}}; {table} > out/n{{n}}/metrics.csv",
        "events": f"cp {events} events.out.tfevents.1.host.$$.0",
        "unclear": f"mkdir $$; {table} > $$/metrics.csv",
    }
    lab.describe(
        "\n".join(
            f"jobs.{name} = {{ command = {json.dumps(f'{job}; {GATED}')}, grid.n = [{values}] }}"
            for (name, job), values in zip(jobs.items(), ["1, 2", "3", "4"], strict=True)
        )
    )
    lab.labq("run", "--in-place", "-j", "4", "--detach")
    lab.started(4)
    until(lambda: "events.1.0" in by_run(lab)[0])
    lab.open_gate()
    lab.labq("wait")
    found, warnings = by_run(lab)
    assert found == {"named.1.0": [1], "named.2.0": [2], "events.1.0": list(HALVING.values())}
    assert "several runs worked in place at once" in warnings
