"""The winner is right, or there is none: versions, goals, diverged runs, folds and seeds."""

import csv
import io
import json
import sys

import pytest
from browser import Web, column, in_browser
from harness import CHECKOUT
from playwright.sync_api import expect
from test_results import rows, store

REPORT = """echo '{"%s": '$(($1 + %d))'}' > $LABQ_METRICS"""


def two_versions(lab):
    """The code changes, which takes 50 off the loss. `x=1` has a run from before and from after."""
    lab.describe("jobs.a.command = 'sh train.sh {x}'")
    lab.write("train.sh", REPORT % ("loss", 60))
    lab.labq("run", "-p", "x=1,2")
    lab.write("train.sh", REPORT % ("loss", 10))
    lab.labq("run", "-p", "x=3")
    alone = lab.labq("results").stdout
    assert "Best" not in alone and "No winner: version 2, the newest" in alone
    lab.labq("run", "-p", "x=1", "-r", "2")


def headline(lab, *options):
    return lab.labq("results", *options).stdout.splitlines()[-1]


def test_versions_stay_apart_in_every_format(lab):
    two_versions(lab)
    expected = [(1, 2, 11), (3, 2, 13), (1, 1, 61), (2, 1, 62)]
    assert [(row["params"]["x"], row["version"], row["mean"]) for row in rows(lab)] == expected
    assert [row["mean"] for row in rows(lab, "--goal", "max")] == [13, 11, 62, 61]
    assert [row["mean"] for row in rows(lab, "--sort", "-mean")] == [13, 11, 62, 61]
    assert [row["n"] for row in rows(lab, "--by", "x")] == [1, 1, 1, 1]
    said = headline(lab, "--goal", "max")
    assert said.startswith("Best: x=3, ahead of x=1 by 2.0") and "Only version 2" in said
    for kind in ("table", "md", "latex"):
        assert "version" in lab.labq("results", "-f", kind).stdout
    assert "version" not in lab.labq("results", "-w", "x=3").stdout
    table = csv.DictReader(io.StringIO(lab.labq("results", "-f", "csv").stdout))
    assert [row["version"] for row in table] == ["2", "2", "1", "1"]

    lines = lab.json("plot", "loss", "--goal", "max", "-n", "2")["lines"]
    assert [line["label"] for line in lines] == ["x=1 (version 2)", "x=3 (version 2)"]
    lab.env["PYTHONPATH"] = str(CHECKOUT / "python")
    script = "import labq; print(*labq.results()['version'], '|', *labq.curves()['version'])"
    assert lab.call(sys.executable, "-B", "-c", script).stdout == "2 2 1 1 | 1 2 1 2\n"


@in_browser
def test_versions_stay_apart_in_the_page_and_the_report(lab, page):
    two_versions(lab)
    lab.labq("report", "-o", str(lab.folder / "site"))
    web = Web(lab)
    for url in (web.url, (lab.folder / "site/index.html").as_uri()):
        page.goto(url)
        expect(page.locator(".winner")).to_contain_text("Only version 2")
        expect(column(page, 3)).to_have_text(["2", "2", "1", "1"])
        expect(page.locator(".legend li")).to_have_count(4)
        page.get_by_label("Draw 1, version 1").uncheck()
        legend = ["x=1 (version 2)", "x=2 (version 1)", "x=3 (version 2)"]
        expect(page.locator(".legend li")).to_have_text(legend)
        for _ in range(2):
            page.get_by_role("button", name="mean").click()
            expect(column(page, 3)).to_have_text(["2", "2", "1", "1"])
    web.stop()


LOWER = [
    "hd95",
    "cross_entropy",
    "bce",
    "kl",
    "mape",
    "lpips",
    "ece",
    "brier",
    "rmsd",
    "runtime",
    "val/box_loss",
    "valMSE",
]
HIGHER = ["dice", "test_mIoU", "top5_acc"]
UNKNOWN = ["lossless_ratio", "wobble", "neg_mean_squared_error", "loss_scale", "accuracy_drop"]


def report_all(lab, names, more=""):
    line = json.dumps(dict.fromkeys(names, "@")).replace('"@"', "'$1'")
    lab.write("train.sh", f"echo '{line}' > $LABQ_METRICS")
    lab.describe("[jobs.a]\ncommand = 'sh train.sh {q}'\ngrid.q = [2, 1, 3]\n" + more)
    lab.labq("run")


def test_only_a_declared_or_well_known_metric_has_a_winner(lab):
    report_all(lab, LOWER + HIGHER + UNKNOWN)
    tables = {text.split()[1][:-1]: text for text in lab.labq("results").stdout.split("\n\n")}
    for names, best, direction in [(LOWER, 1, "lower"), (HIGHER, 3, "higher")]:
        for name in names:
            assert f"Best: q={best}" in tables[name] and f"{direction} is better" in tables[name]
    for name in UNKNOWN:
        assert "Best" not in tables[name] and f'goals = {{ "{name}" = "min" }}' in tables[name]
    assert [(row["mean"], row["goal"]) for row in rows(lab, "-m", "wobble")] == [
        (mean, None) for mean in (2, 1, 3)
    ]
    assert "goals" in lab.refusal("results", "--best", "-m", "wobble")
    assert {row["metric"] for row in rows(lab, "--best")} == {*LOWER, *HIGHER}
    assert "the first 2 of 3" in lab.labq("plot", "wobble", "-n", "2").stderr


def test_an_option_overrides_the_jobs_goals_and_those_override_the_name(lab):
    report_all(lab, ["wobble", "loss", "a=b"], "goals = { wobble = 'min', loss = 'max' }")

    def goals(*options):
        return {row["metric"]: row["goal"] for row in rows(lab, *options)}

    assert goals() == {"wobble": "min", "loss": "max", "a=b": None}
    assert goals("--goal", "a=b=max") == {"wobble": "min", "loss": "max", "a=b": "max"}
    assert goals("--goal=wobble=max", "--goal=min") == {
        "wobble": "max",
        "loss": "min",
        "a=b": "min",
    }
    assert headline(lab, "-m", "wobble", "--best").startswith("Best: q=1")
    assert "did you mean `wobble`" in lab.refusal("results", "--goal", "woble=min")
    assert "both min and max" in lab.refusal("results", "--goal", "min", "--goal", "max")
    assert '"min"' in lab.refusal("results", "--goal", "wobble=low")
    for goals, help in [
        ("'min'", "hd95"),
        ("{ a = 'low' }", '"max"'),
        ("{ a.b = 'min' }", '"a.b"'),
    ]:
        lab.describe(f"[jobs.a]\ncommand = 'true'\ngoals = {goals}")
        assert help in lab.refusal("run")


@in_browser
def test_the_page_and_the_report_state_each_metrics_own_direction(lab, page):
    report_all(lab, ["dice", "own", "wobble"], "goals.own = 'min'")
    lab.labq("report", "-o", str(lab.folder / "site"))
    web = Web(lab)
    for url in (web.url, (lab.folder / "site/index.html").as_uri()):
        page.goto(url)
        for metric, direction, best in [("dice", "higher", 3), ("own", "lower", 1)]:
            page.get_by_label("Metric").select_option(metric)
            expect(page.locator("main")).to_contain_text(f"{metric}: {direction} is better")
            expect(page.locator(".winner")).to_contain_text(f"Best: q={best}")
        page.get_by_label("Metric").select_option("wobble")
        expect(page.locator("main .notice")).to_contain_text("No winner")
        expect(page.locator(".winner, .best")).to_have_count(0)
        expect(column(page, 2)).to_have_text(["2", "1", "3"])
        # A report offers only validation metrics for choosing the step.
        others = ["value at best dice", "value at best own"] if url == web.url else []
        picks = ["last value", *others]
        expect(page.get_by_label("Each run's").locator("option")).to_have_text(picks)
    web.stop()


def test_one_diverged_run_does_not_cost_the_best_mean_its_place(lab):
    store(lab, 1, {"lr": 0.001}, [[0.405]] * 24)
    store(lab, 2, {"lr": 0.01}, [[0.25]] * 23 + [[float("inf")]])
    said = headline(lab, "--by", "lr")
    assert said.startswith("Best: lr=0.01, ahead") and "1 of its 24 runs diverged" in said
    store(lab, 3, {"lr": 1}, [[0.1]] + [[float("inf")]] * 2)
    said = headline(lab)
    assert said.startswith("Best: lr=0.01, ahead") and "lr=1 has a better mean, but 2 of" in said


def test_folds_are_pooled_and_never_win(lab):
    for fold in range(3):
        store(lab, fold + 1, {"fold": fold}, [[fold]])
    assert [(row["params"], row["n"], row["mean"]) for row in rows(lab)] == [({}, 3, 1)]
    said = lab.labq("results").stdout
    assert "Best" not in said and "pooled over fold" in said
    assert headline(lab, "--by", "fold") == "No winner: `fold` is no contestant."
    assert len(lab.json("plot", "loss")["lines"]) == 1


def test_only_means_over_the_same_folds_are_compared(lab):
    """Fold 2 is the hard one, and `lr=3` would win by lacking it. Seeds need not match."""
    grid = [(lr, fold) for lr in (1, 2, 3) for fold in (0, 1, 2) if (lr, fold) != (3, 2)]
    for number, (lr, fold) in enumerate(grid, 1):
        params = {"lr": lr, "cv_fold": fold, "init_seed": number}
        store(lab, number, params, [[lr + 30 * (fold == 2)]])
    found = [(row["params"], row["mean"], row["missing"]) for row in rows(lab)]
    assert found == [({"lr": 1}, 11, []), ({"lr": 2}, 12, []), ({"lr": 3}, 3, ["cv_fold=2"])]
    assert headline(lab).startswith("Best: lr=1, ahead of lr=2") and "Left out" in headline(lab)
    assert headline(lab, "-w", "lr>1").startswith("No winner: the rows cover different")
    assert headline(lab, "-w", "lr>1", "-w", "cv_fold<2").startswith("Best: lr=2")


def test_a_setting_is_not_taken_for_a_split_and_subsets_are_not_pooled(lab):
    grid = [(size, split) for size in (2, 4) for split in ("train", "test")]
    for number, (size, split) in enumerate(grid, 1):
        store(lab, number, {"min_samples_split": size, "split": split}, [[number]])
    assert len(rows(lab)) == 4 and headline(lab) == "No winner: `split` is no contestant."
    assert headline(lab, "-w", "split=test").startswith("Best: min_samples_split=2")


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ({(1, 0): [1], (1, 1): [1], (1, 2): [10], (2, 0): [2], (2, 1): [2], (2, 2): ["nan"]}, []),
        ({(1, 0): [0.1], (1, 1): [1.1], (2, 0): [0.2] * 5, (2, 1): [1.2]}, []),
        ({(1, 1): [1.1], (1, 9): [9.1], (2, 1): [1.2]}, ["--by", "a"]),
    ],
    ids=["diverged", "uneven", "by"],
)
def test_no_row_wins_by_missing_the_hard_cases(lab, cells, options):
    for number, ((a, other), values) in enumerate(cells.items(), 1):
        params = {"a": a, "b" if options else "fold": other}
        store(lab, number, params, [[value] for value in values])
    assert headline(lab, *options).startswith("No winner: a=2 has the best mean, but a=1 is ahead")


def test_words_are_not_pooled_as_folds(lab):
    for number, split in enumerate(["random", "scaffold"], 1):
        store(lab, number, {"split": split}, [[number]])
    assert [row["n"] for row in rows(lab)] == [1, 1]
