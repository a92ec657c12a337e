"""`labq results --at`, `--over`, `-m a,b` and `--cancelled`."""

import json

from harness import GATED
from test_results import rows

# The model that is best on the validation set is not the one that is best on the test set.
TRAIN = """
    import json, os, sys
    model, site = sys.argv[1], int(sys.argv[2] == "south")
    val, test = {"a": ([3, 1, 1], [5, 6, 9]), "b": ([2, 4, 5], [8, 1, 1])}[model]
    with open(os.environ["LABQ_METRICS"], "w") as file:
        for step in range(3):
            row = {"step": step, "val_loss": val[step], "test_acc": test[step] + site, "x|y": 1}
            print(json.dumps(row), file=file)
        print(json.dumps({"step": 9, "late": 1}), file=file)
"""


def sweep(lab):
    lab.write("train.py", TRAIN)
    grid = ["-p", "model=a,b", "-p", "site=north,south"]
    lab.labq("run", "--name", "t", *grid, "--", "python3 train.py {model} {site}")


def test_at_takes_the_step_and_the_winner_from_the_other_metric(lab):
    sweep(lab)
    options = ["-m", "test_acc", "--at", "val_loss", "--over", "site"]
    found = [(row["params"], row["n"], row["mean"], row["at"]) for row in rows(lab, *options)]
    assert found == [({"model": "a"}, 2, 6.5, "val_loss"), ({"model": "b"}, 2, 8.5, "val_loss")]
    said = lab.labq("results", *options).stdout
    assert "where val_loss was lowest, pooled over site" in said
    assert "Ranked by val_loss. Best: model=a" in said and "best val_loss" in said

    said = lab.labq("results", "-m", "late", "--at", "val_loss").stdout
    assert "without a value" in said and "at that very step" in said
    assert "lower or higher" in lab.refusal("results", "--at", "late")
    assert "val_loss" in lab.refusal("results", "--at", "val_los")


def test_over_compares_only_rows_with_the_same_values(lab):
    sweep(lab)
    assert "`sit`" in lab.refusal("results", "--over", "sit")
    assert "both" in lab.refusal("results", "--over", "site", "--by", "site")
    assert len(lab.json("plot", "val_loss", "--over", "site")["lines"]) == 2
    lab.labq("rm", "t.3.0")
    said = lab.labq("results", "-m", "val_loss", "--over", "site").stdout
    assert "lacks site=south" in said and "No winner" in said


def test_several_metrics_share_a_table_in_every_format(lab):
    sweep(lab)
    options = ["results", "--over", "site", "-m", "test_acc,val_loss,x|y"]
    _, header, first, second, verdict = lab.labq(*options).stdout.splitlines()
    assert header.split() == ["model", "n", "test_acc", "val_loss", "x|y"]
    assert [float(cell) for cell in first.replace("±", "").split()[1:3]] == [2, 9.5]
    assert second.startswith("b") and verdict.startswith("Ranked by test_acc. Best: model=a")
    assert r"| test\_acc | val\_loss | x\|y |" in lab.labq(*options, "-f", "md").stdout
    latex = lab.labq(*options, "-f", "latex").stdout
    assert latex.count(r"\begin{tabular}") == 1 and r"\pm" in latex and r"x\textbar{}y" in latex
    listed = json.loads(lab.labq(*options, "--json", "-s", "-model").stdout)["rows"]
    assert [row["params"]["model"] for row in listed] == ["b", "a"] * 3


def test_cancelled_runs_are_shown_on_request_and_as_cancelled(lab):
    report = """echo '{"step": 1, "loss": 2}' > $LABQ_METRICS"""
    lab.labq("run", "--detach", "--", f"{report}; {GATED}")
    lab.started(1)
    lab.labq("cancel", "--all")
    said = lab.labq("results").stdout
    assert "1 cancelled" in said and "--cancelled" in said and "without a value" not in said
    assert [(row["n"], row["cancelled"]) for row in rows(lab)] == [(0, 1)]
    assert [(row["mean"], row["cancelled"]) for row in rows(lab, "--cancelled")] == [(2, 1)]
    assert "--cancelled" in lab.refusal("plot", "loss")
    (line,) = lab.json("plot", "loss", "--cancelled")["lines"]
    assert "cancelled" in line["label"]
