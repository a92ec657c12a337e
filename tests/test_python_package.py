"""`import labq`: in runs whose Python lacks it, by hand, and for results."""

import json
import sys
from pathlib import Path

from bed import on_slurm
from harness import CHECKOUT

TRAIN = """
    import sys, labq, numpy
    lr, rep = float(sys.argv[1]), int(sys.argv[2])
    for step in numpy.arange(3):
        loss = numpy.float32("nan" if lr > 1 else lr * (3 - step) + rep)
        labq.log({"val/acc": numpy.array([0.5])}, step=step, loss=loss)
"""
LEFT = "import labq; print(labq.time_left())"


def by_hand(lab, script, python=sys.executable):
    package = f"PYTHONPATH={CHECKOUT / 'python'}"
    return lab.call("env", package, python, "-B", lab.write("by_hand.py", script))


def test_metrics_go_from_runs_to_data_frames(lab, old_python):
    lab.write("train.py", TRAIN)
    lab.describe(f"""
        [jobs.train]
        command = "{old_python} train.py {{lr}} {{rep}} {{n}} {{sizes}}"
        grid = {{ lr = [0.5, 2.0], n = [7], sizes = [[1, 2]] }}
        reps = 2
    """)
    lab.labq("run")
    script = """
        import labq, math
        table = labq.results("train", metric="loss").set_index("lr")
        good, bad = table.loc[0.5], table.loc[2.0]
        assert (good["n"], good["mean"]) == (2, 1.0) and math.isclose(good["sd"], 0.5**0.5)
        assert math.isclose(good["ci95_high"], 1 + 12.7062 / 2, rel_tol=1e-5)
        assert bad["diverged"] == 2 and math.isnan(bad["mean"])
        assert set(labq.results(where="lr<1")["metric"]) == {"loss", "val/acc"}
        assert list(labq.results(metric="loss", where="lr<1", best=True, goal="max")["mean"]) == [2]

        curves = labq.curves(metric="loss")
        own = curves[curves["run"] == "train.1.1"]
        assert list(own["step"]) == [0, 1, 2] and list(own["value"]) == [2.5, 2.0, 1.5]
        assert len(curves) == 12 and curves[curves["lr"] == 2]["value"].isna().all()
        assert list(curves.groupby("sizes").groups) == [(1, 2)]
        assert labq.results(where="lr>5").empty and "value" in labq.curves(where="lr>5")
        try:
            labq.results(metric="los")
        except labq.LabqError as error:
            print(error)
    """
    for python in (sys.executable, old_python):
        assert "did you mean `loss`" in by_hand(lab, script, python).stdout


def test_a_parameter_never_replaces_a_column(lab):
    log = "import labq; labq.log(step=1, loss={n})"
    lab.labq("run", "-p", "n=5,6", "-p", "value=a,b", "--", "python3", "-c", log, "{value}")
    script = """
        import labq
        table, curves = labq.results(), labq.curves()
        print(set(table["n"]), set(table["param_n"]), sorted(set(curves["param_value"])))
    """
    assert by_hand(lab, script).stdout == "{1} {5, 6} ['a', 'b']\n"


def test_logging_never_ends_a_program(lab):
    script = """
        import labq, numpy, sys
        labq.log(step=1, loss=float("-inf"), val={"acc": 1}, image=numpy.zeros(4), skip=None)
        print(labq.time_left(), "pandas" in sys.modules)
    """
    result = by_hand(lab, script)
    assert result.stdout == "None False\n" and "by_hand.py:3" in result.stderr
    assert "leaves out 'image'" in result.stderr
    assert [path.name for path in lab.root.iterdir()] == ["by_hand.py"]

    lab.env["LABQ_METRICS"] = str(lab.marks / "metrics")
    by_hand(lab, script)
    (line,) = lab.marked("metrics")
    assert json.loads(line) == {"step": 1, "loss": "-inf", "val": {"acc": 1}}
    lab.env["LABQ_METRICS"] = "/dev/full"
    assert "cannot record metrics" in by_hand(lab, script).stderr


def test_lines_of_several_processes_do_not_mix(lab):
    lab.env["LABQ_METRICS"] = str(lab.marks / "metrics")
    script = """
        import labq, multiprocessing
        def work(rank):
            for step in range(20):
                labq.log({f"metric-{i}": rank for i in range(1000)}, step=step)
        multiprocessing.get_context("fork").Pool(4).map(work, range(4))
    """
    by_hand(lab, script)
    assert [len(json.loads(line)) for line in lab.marked("metrics")] == [1001] * 80


def test_the_copy_for_runs_hides_no_installed_package(lab):
    venv = lab.folder / "venv"
    lab.call(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "labq").mkdir()
    (packages / "labq/part.py").write_text("WHOSE = 'installed'")
    (packages / "labq/__init__.py").write_text("from .part import WHOSE")
    script = "import labq; from labq import part; print(labq.WHOSE, hasattr(labq, 'log'))"
    lab.labq("run", "--name", "a", "--", venv / "bin/python", "-c", script)
    assert lab.labq("logs", "a.1.0").stdout == "installed False\n"


def test_the_time_left_is_the_attempts_own(lab):
    lab.env["LABQ_DEADLINE"] = "1"
    lab.describe(f"""
        jobs.limited = {{ command = "python3 -c '{LEFT}' | tee -a $MARKS/left", time = "1h" }}
        jobs.free.command = "python3 -c '{LEFT}'"
    """)
    lab.labq("run")
    assert 3000 < float(lab.marked("left")[0]) <= 3600
    assert lab.labq("logs", "free.1.0").stdout == "None\n"
    del lab.env["LABQ_DEADLINE"]
    assert lab.labq("replay", "limited.1.0", "--into", lab.folder / "replay").stdout == "None\n"
    assert "DEADLINE" not in Path(lab.runs()["limited.1.0"]["dir"], "run.json").read_text()

    lab.labq("scale", "limited", "--cpus", "1", "--time", "10m", code=None)
    assert 0 < float(lab.marked("left")[2]) <= 600


@on_slurm
def test_the_time_left_ends_with_the_slurm_job(bed):
    alice = bed.alice
    alice.cluster("max_time = '20m'")
    alice.describe(
        f"""jobs.a = {{ command = "python3 -c '{LEFT}'", time = "1h", resume = true }}"""
    )
    alice.labq("run", "--on", "c")
    assert 600 < float(alice.labq("logs", "a.1.0").stdout.split()[-1]) < 1200
