"""`labq results` and `labq plot`."""

import csv
import io
import json
import math
import struct
from xml.etree import ElementTree

import numpy
import pandas
import pytest
from bed import HELD, on_slurm
from harness import CHECKOUT, until
from scipy import stats


def store(lab, number, params, curves, metric="loss"):
    """A configuration as the original Ludwig leaves it."""
    folder = lab.write(f"runs/param_{number:03}/param2val.yaml", json.dumps(params)).parent
    for rep, values in enumerate(curves):
        run = folder / f"hoff_2019-10-25-00-17-{rep:02}_num0"
        run.mkdir()
        pandas.Series(values).to_csv(run / f"{metric}.csv", header=[metric])


def rows(lab, *options):
    return lab.json("results", *options)["rows"]


def column(lab, name, *options):
    return [row["params"][name] for row in rows(lab, *options)]


def points(lab, *options):
    curves = json.loads(lab.labq("results", "-f", "curves", *options).stdout)["curves"]
    return [list(zip(curve["steps"], curve["values"], strict=True)) for curve in curves]


def test_the_statistics_match_scipy(lab):
    random = numpy.random.default_rng(7)
    shapes = [(2, 0, 1), (3, 1e9, 1e-2), (5, -4, 3), (31, 0, 1e-9), (59, 9, 1)]
    samples = [random.normal(mean, sd, (n, 4)) for n, mean, sd in shapes]
    for number, curves in enumerate(samples, 1):
        store(lab, number, {"a": number, "fixed": 0}, curves)

    for options, pick in [([], lambda s: s[:, -1]), (["--best"], lambda s: s.min(axis=1))]:
        found = rows(lab, "--sort", "a", *options)
        for number, (row, values) in enumerate(zip(found, map(pick, samples), strict=True), 1):
            low, high = stats.t.interval(0.95, len(values) - 1, values.mean(), stats.sem(values))
            assert (row["params"], row["metric"], row["n"]) == ({"a": number}, "loss", len(values))
            assert row["mean"] == pytest.approx(values.mean(), rel=1e-12, abs=0)
            assert row["sd"] == pytest.approx(values.std(ddof=1), rel=1e-8, abs=0)
            assert row["ci95"] == pytest.approx([low, high], rel=1e-8, abs=0)

    (line,) = lab.json("plot", "loss", "-w", "a=3")["lines"]
    bands = stats.t.interval(0.95, 4, samples[2].mean(axis=0), stats.sem(samples[2]))
    assert numpy.allclose([point["ci95"] for point in line["points"]], numpy.transpose(bands))
    welch = stats.ttest_ind(samples[4][:, -1], samples[2][:, -1], equal_var=False)
    low, high = welch.confidence_interval()
    said = lab.labq("results", "-w", "a=3,5").stdout
    assert "Best: a=3, ahead of a=5" in said and f"{low:.3f} to {high:.3f}" in said


def test_sorting_filtering_and_grouping(lab):
    grid = [(10, "b", 1.0), (2, "b", 4.0), (10, "a", 2.0), (2, "a", 3.0)]
    for number, (width, model, loss) in enumerate(grid, 1):
        store(lab, number, {"width": width, "model": model}, [[9, loss]])
    assert [row["mean"] for row in rows(lab)] == [1, 2, 3, 4]
    assert [row["mean"] for row in rows(lab, "--goal", "max", "-n", "1")] == [4]
    assert [row["mean"] for row in rows(lab, "--sort", "width,-model")] == [4, 3, 1, 2]
    assert column(lab, "model", "-w", "width<5", "-w", "model!=b") == ["a"]
    assert column(lab, "width", "-w", "width=1e1") == [10, 10]
    pooled = [(row["params"], row["n"], row["mean"]) for row in rows(lab, "--by", "width")]
    assert pooled == [({"width": 10}, 2, 1.5), ({"width": 2}, 2, 3.5)]
    assert (rows(lab)[0]["sd"], rows(lab)[0]["ci95"]) == (None, None)
    for options in (["--by", "widht"], ["--sort", "widht"], ["-w", "widht=1"]):
        assert "did you mean `width`" in lab.refusal("results", *options)
    assert "did you mean `loss`" in lab.refusal("plot", "los")


def test_a_diverged_run_is_shown_and_does_not_win(lab):
    lab.write(
        "train.py",
        """
        import json, os, sys
        lr, rep = map(float, sys.argv[1:])
        last = {(9, 0): float("nan"), (9, 1): float("inf")}.get((lr, rep), 1 / lr)
        with open(os.environ["LABQ_METRICS"], "a") as file:
            for step, loss in enumerate([5, last]):
                print(json.dumps({"step": step, "loss": loss}), file=file)
            file.write('{"step": 2, "loss": 0.0')
        sys.exit(last == float("inf"))
        """,
    )
    lab.labq("run", "-p", "lr=1,9", "-r", "3", "--", "python3 train.py {lr} {rep}", code=1)
    found = [(row["params"]["lr"], row["n"], row["diverged"], row["mean"]) for row in rows(lab)]
    assert found == [(1, 3, 0, 1), (9, 1, 2, 1 / 9)]
    shown = lab.labq("results")
    assert "2 diverged" in shown.stdout and shown.stderr == ""
    assert "lr=9 (× 2 diverged)" in lab.labq("plot", "loss").stdout  # noqa: RUF001
    assert math.isnan(float(points(lab, "-w", "lr=9")[0][1][1]))


def test_patterns_serve_runs_that_are_done_already(lab):
    job = "[jobs.a]\ncommand = 'echo Epoch 1 loss=0.5, acc 70%; echo Epoch 2 loss=0.25, acc 80%'\n"
    lab.describe(job)
    lab.labq("run")
    assert rows(lab) == [] and "--pattern" in lab.labq("results").stderr
    assert points(lab, "--pattern", r"acc (?<acc>\S+)") == [[(1, 70), (2, 80)]]
    lab.describe(job + r"metrics.loss = 'Epoch (?<step>\d+) loss=(\S+)'")
    assert points(lab) == [[(1, 0.5), (2, 0.25)]] and lab.runs()["a.1.0"]["stale"] is None
    lab.describe(job + "metrics.loss = 'loss'")
    assert "no group" in lab.refusal("run")


def test_steps_that_a_resumed_attempt_repeats_count_once(lab):
    lab.write(
        "train.sh",
        r"""
        steps=$([ $LABQ_ATTEMPT = 1 ] && seq 1 5 || seq 3 4)
        for step in $steps; do
            echo "{\"step\": $step, \"loss\": $LABQ_ATTEMPT}"
        done >>$LABQ_METRICS
        [ $LABQ_ATTEMPT = 2 ]
        """,
    )
    lab.labq("run", "--resume", "--retries", "1", "--", "sh", "train.sh")
    assert points(lab) == [[(1, 1), (2, 1), (3, 2), (4, 2)]]


def test_a_fresh_start_voids_what_was_logged_before(lab):
    lab.write("train.sh", 'echo "{\\"a$LABQ_ATTEMPT\\": 1}" >$LABQ_METRICS; [ $LABQ_ATTEMPT = 3 ]')
    train = ["--resume", "--", "sh", "train.sh"]
    lab.labq("run", *train, code=1)
    lab.labq("run", "--afresh", *train, code=1)
    lab.labq("run", *train)
    assert [row["metric"] for row in rows(lab)] == ["a2", "a3"]


def test_a_row_tells_of_runs_without_a_value_and_holds_one_version(lab):
    lab.write("train.sh", "[ $1 = 1 ] || echo '{\"valMSE\": 1}' >$LABQ_METRICS")
    lab.labq("run", "-r", "2", "--", "sh train.sh {rep}")
    lab.labq("report", "-o", "report")
    assert [run["stale"] for run in lab.runs().values()] == [None, None]
    lab.write("other.py", "")
    lab.labq("run", "-r", "3", "--", "sh train.sh {rep}")
    said = lab.labq("results").stdout
    assert "1 without a value" in said and "lower is better" in said
    assert [(row["version"], row["n"], row["without"]) for row in rows(lab)] == [
        (2, 1, 0),
        (1, 1, 1),
    ]


def test_a_live_copy_never_stands_in_for_a_file_that_was_written_anew(bed):
    bed.alice.target(["lab1"])
    report = "echo '{{\"acc\": {}}}' > $LABQ_METRICS".format
    bed.alice.labq("run", "-d", "--on", "lab", "--", f"{report(1)}; {HELD}; {report(9)}")
    until(lambda: points(bed.alice) == [[(1, 1)]])
    bed.open_gate()
    bed.alice.labq("wait")
    assert points(bed.alice) == [[(1, 9)]] and not list(bed.alice.root.glob("runs/**/.metrics*"))


@on_slurm
@pytest.mark.parametrize("target", ["local", "lab", "c"])
def test_metrics_are_live_on_every_target(bed, target):
    alice = bed.alice
    alice.cluster() if target == "c" else alice.target(["lab1"])
    alice.write(
        "train.sh",
        """
        report() { echo '{"step": '$1', "loss": '$1'}' >> $LABQ_METRICS; echo "acc $1"; }
        report 1; until [ -e $MARKS/more ]; do sleep 0.1; done; report 2
        """,
    )
    command = json.dumps(f"sh train.sh; {HELD}")
    alice.describe(rf"jobs.a = {{ command = {command}, time = '5m', metrics.acc = 'acc (\d+)' }}")
    alice.labq("run", "-d", "--on", target)
    until(lambda: points(alice) == [[(1, 1)]] * 2)
    (bed.marks / "more").touch()
    until(lambda: points(alice) == [[(1, 1), (2, 2)]] * 2)
    assert [(row["n"], row["unfinished"]) for row in rows(alice)] == [(0, 1)] * 2
    assert [row["mean"] for row in rows(alice, "--live")] == [2, 2]
    bed.open_gate()
    alice.labq("wait")
    assert [row["mean"] for row in rows(alice)] == [2, 2]
    assert list(alice.root.glob(".labq/attempts/*")) == []


def test_it_reads_what_the_original_ludwig_wrote(lab):
    expected = json.loads((CHECKOUT / "tests/data/Shapes.expected.json").read_text())
    for number, stored in enumerate(expected, 1):
        lab.write(f"runs/param_{number:03}/param2val.yaml", stored["param2val.yaml"])
        for rep, files in enumerate(stored["replications"]):
            for name, text in files.items():
                lab.write(f"runs/param_{number:03}/2024-01-31-14:05:09_num{rep}/{name}", text)

    found = rows(lab)
    assert {row["metric"] for row in found} >= {"hits_within=1", "mean_error"}
    assert not {"param_name", "save_path", "budget"} & set(found[0]["params"])
    for row in found:
        files = lab.root.glob(f"runs/param_{row['configurations'][0]:03}/*/{row['metric']}.csv")
        last = [pandas.read_csv(file).iloc[-1, -1] for file in files]
        assert (row["n"], row["mean"]) == (2, pytest.approx(numpy.mean(last)))
    assert not (lab.root / ".labq").exists()


ODD = ["=cmd|' /C calc'!A0", "\x1b[2J\x1b]0;x\x07", r"$\input{/etc/passwd}_%&#", '<b>"a,b"|*c*', -1]


def test_values_stay_text_in_every_format(lab):
    for number, value in enumerate(ODD, 1):
        store(lab, number, {"x": value}, [[number, number], [number, number + 0.5]], "@loss<")
    shown = {
        kind: lab.labq("results", "-f", kind).stdout for kind in ("table", "csv", "md", "latex")
    }
    lab.env["CLICOLOR_FORCE"] = "1"
    coloured = [lab.labq("results").stdout, lab.labq("plot", "@loss<").stdout]
    assert not any("\x1b[2J" in text or "\x07" in text for text in [*shown.values(), *coloured])

    cells = list(csv.DictReader(io.StringIO(shown["csv"])))
    assert [row["x"] for row in cells[::2]] == ["'" + ODD[0], ODD[2], "-1"]
    assert (cells[3]["x"], cells[0]["metric"], cells[0]["mean"]) == (ODD[3], "'@loss<", "1.25")
    assert r'\<b\>"a,b"\|\*c\*' in shown["md"]
    assert r"\$\textbackslash{}input\{/etc/passwd\}\_\%\&\#" in shown["latex"]
    assert column(lab, "x") == ODD

    lab.labq("plot", "@loss<", "-o", "figures/a.svg")
    drawing = ElementTree.parse(lab.root / "figures/a.svg")
    assert f"x={ODD[3]}" in [text.text for text in drawing.iterfind("{*}text")]
    assert len(drawing.findall("{*}g/{*}polygon")) == len(ODD)


def test_a_png_has_the_size_for_print_and_the_best_curves(lab):
    for number in range(1, 21):
        store(lab, number, {"a": number}, [[9, 1 / number]])
    said = lab.labq("plot", "loss", "--log", "--size", "3x2", "-n", "2", "-o", "a.PNG").stderr
    image = (lab.root / "a.PNG").read_bytes()
    width, height = struct.unpack(">II", image[16:24])
    assert image.startswith(b"\x89PNG") and width == 900 and 600 < height < 750
    assert "best 2 of 20" in said
    assert [line["label"] for line in lab.json("plot", "loss", "-n", "2")["lines"]] == [
        "a=19",
        "a=20",
    ]
    assert ".svg or .png" in lab.refusal("plot", "loss", "-o", "a.gif")
