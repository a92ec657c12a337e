"""A folder outside the project may hold both inputs and outputs, and may grow while runs go."""

import pytest
from harness import GATED
from test_contract import user  # noqa: F401
from test_external_inputs import put, versions
from test_provenance import stale

BOTH = {"a.1.0": "data", "a.2.0": "data"}


def fill(folder, pattern, count=50):
    for number in range(count):
        put(folder / pattern.format(number), "1")
    return folder


def run_with_library(lab, folder, script):
    """Runs a job that only hands a folder to a script outside the project."""
    (library := lab.folder / "library.sh").write_text(f"cd $1\n{script}")
    lab.labq("run", "--name", "a", "-p", "n=1,2", "-j", "1", "--", f"sh {library} {folder} {{n}}")


@pytest.mark.parametrize(
    ("samples", "count"),
    [("{}.jpg", 50), ("class{}/1.jpg", 50), ("images/{}.jpg", 50), ("class{}/1.jpg", 3000)],
)
def test_samples_count_although_every_run_writes_among_them(lab, samples, count):
    root = fill(lab.folder / "home/birds", samples, count)
    run_with_library(lab, "~/birds", f"date +%N > $(dirname {samples.format(1)})/run$2.json")
    assert stale(lab) == {}
    (root / samples.format(1)).with_name("run1.json").unlink()
    put(root / "notes/today.md", "1")
    assert stale(lab) == {}
    put(root / samples.format(10), "2")
    assert stale(lab) == BOTH
    assert "*.jpg" in lab.labq("status").stderr
    put(root / samples.format(10), "1")
    assert stale(lab) == {}


def test_a_picture_that_runs_save_at_the_top_does_not_hide_the_samples_below(lab):
    root = fill(lab.folder / "home/birds", "class{}/1.jpg")
    run_with_library(lab, "~/birds", "date +%N > preview$2.jpg")
    put(root / "class7/2.jpg", "1")
    assert stale(lab) == BOTH


@pytest.mark.parametrize("labels", ["labels.csv", "results/labels.csv"])
def test_a_file_that_the_job_names_counts_among_many_results_of_its_type(lab, labels):
    root = fill(lab.folder / "home/study", labels.replace("labels", "result{}"))
    put(root / labels, "1")
    script = f"""
import os, sys
rows = open(os.path.join(sys.argv[1], "{labels}")).read()
open(os.path.join(sys.argv[1], f"{labels.replace("labels", "new{sys.argv[2]}")}"), "w").write(rows)
"""
    lab.write("a.py", script)
    lab.labq("run", "--name", "a", "-p", "n=1,2", "--", "python3 a.py ~/study {n}")
    put(root / labels.replace("labels", "result3"), "2")
    assert stale(lab) == {}
    put(root / labels, "2")
    assert stale(lab) == BOTH


@pytest.mark.parametrize(
    ("old", "script"),
    [
        (["version_{}/metrics.csv", "version_{}/hparams.yaml"], "cp -r version_1 version_9$2"),
        (["epoch={}.ckpt"], "date +%N > epoch=9$2.ckpt"),
        (["events.out.tfevents.{}.0"], "date +%N > events.out.tfevents.9$2.0"),
    ],
)
def test_a_folder_of_old_outputs_is_no_input(lab, old, script):
    for pattern in old:
        root = fill(lab.folder / "home/logs", pattern)
    run_with_library(lab, "~/logs", script)
    for pattern in old:
        (root / pattern.format(3)).unlink()
    assert stale(lab) == {}


@pytest.mark.parametrize("count", [8, 50])
def test_runs_are_stale_if_samples_arrive_during_each_of_them(lab, count):
    root = fill(lab.folder / "home/scans", "{}.txt", count)
    lab.describe(f"jobs.a.command = '''ls ~/scans; {GATED} # {{n}}'''")
    lab.labq("run", "-p", "n=1,2", "-j", "2", "--detach")
    lab.started(2)
    put(root / "new.txt", "1")
    lab.open_gate()
    lab.labq("wait")
    assert stale(lab) == BOTH


READS = """
import argparse, os
parser = argparse.ArgumentParser()
parser.add_argument("--label-file")
args = parser.parse_args()
"""


@pytest.mark.parametrize(
    ("command", "statement"),
    [
        ("cat ~/study/labels.csv", ""),
        ("python3 a.py", "open(os.path.expanduser('~/study/labels.csv')).read()"),
        ("python3 a.py --label-file ~/study/labels.csv", "open(args.label_file).read()"),
        ("ls ~/study; python3 a.py", "open(os.environ['HO' + 'ME'] + '/study/labels.csv')"),
    ],
)
def test_a_file_that_is_edited_during_the_only_run_is_still_its_input(lab, command, statement):
    put(labels := lab.folder / "home/study/labels.csv", "1")
    lab.write("a.py", READS + statement)
    lab.describe(f"jobs.a.command = '''{command}; {GATED}'''")
    lab.labq("run", "--detach")
    lab.started(1)
    labels.write_text("2")
    lab.open_gate()
    lab.labq("wait")
    assert stale(lab) == {"a.1.0": "data"}


def test_a_file_that_the_only_run_overwrites_through_an_option_is_no_input(lab):
    put(lab.folder / "home/study/labels.csv", "1")
    lab.write("a.py", READS + "open(args.label_file, 'w').write('2')")
    lab.labq("run", "--name", "a", "--", "python3 a.py --label-file ~/study/labels.csv")
    assert stale(lab) == {}


@pytest.mark.parametrize("user", ["ssh with a drive"], indirect=True)
def test_a_host_judges_a_mixed_folder_by_the_jobs_text(bed, user):  # noqa: F811
    root = fill(bed.shared / "study", "result{}.csv")
    root.chmod(0o777)
    put(root / "labels.csv", "1")
    script = f'cd {root}\ncat labels.csv > new$1.csv\necho {{\\"loss\\": $1}} > $LABQ_METRICS'
    user.write("a.sh", script)
    user.describe("jobs.a.command = 'sh a.sh {n}'")
    user.labq(*user.run, "-p", "n=1,2")
    assert versions(user) == [1, 1]
    put(root / "labels.csv", "2")
    user.labq(*user.run, "-p", "n=3")
    assert versions(user) == [1, 1, 2]
