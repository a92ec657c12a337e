"""A folder outside the project may hold both inputs and outputs, and may grow while runs go."""

import pytest
from harness import GATED, until
from test_contract import user  # noqa: F401
from test_external_inputs import REPORT, put, versions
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
    [
        ("{}.jpg", 50),
        ("class{}/1.jpg", 50),
        ("images/{}.jpg", 50),
        ("class{}/1.jpg", 3000),
        ("{}.jpg", 6000),
    ],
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


@pytest.mark.parametrize("count", [8, 50, 6000])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{}.txt", "new.txt"),
        ("patient_{}.h5", "patient_9999.h5"),
        ("sub-{}/t1.nii", "sub-9999/t1.nii"),
        ("class{}/1.jpg", "fox/1.jpg"),
    ],
)
def test_runs_are_stale_if_samples_arrive_during_each_of_them(lab, old, new, count):
    root = fill(lab.folder / "home/scans", old, count)
    lab.describe(f"jobs.a.command = '''ls ~/scans; {GATED} # {{n}}'''")
    lab.labq("run", "-p", "n=1,2", "-j", "2", "--detach")
    lab.started(2)
    put(root / new, "1")
    lab.open_gate()
    lab.labq("wait")
    assert stale(lab) == BOTH


def test_a_change_past_the_first_files_of_a_large_folder_counts(lab):
    for name in ("cat", "dog"):
        root = fill(lab.folder / "home/pets", name + "/{}.jpg", 4000)
    fill(root, "old{}.pt", 40)
    run_with_library(lab, "~/pets", "date +%N > model$2.pt")
    assert stale(lab) == {}
    (root / "dog/999.jpg").unlink()
    assert stale(lab) == BOTH


def test_results_to_which_a_library_adds_the_extension_are_no_samples(lab):
    fill(lab.folder / "home/study", "scores_{}0.npy", 8)
    (library := lab.folder / "library/arrays.py").parent.mkdir()
    library.write_text("def save(stem): open(stem + '.npy', 'w').write('1')")
    lab.env.update(PYTHONPATH=str(library.parent))
    script = 'arrays.save(os.path.join(sys.argv[1], f"scores_{sys.argv[2]}"))'
    lab.write("a.py", f"import arrays, os, sys\n{script}")
    lab.labq("run", "--name", "a", "-p", "n=1,2", "--", "python3 a.py ~/study {n}")
    assert stale(lab) == {}


@pytest.mark.parametrize(("folder", "option"), [("logs", "--in"), ("tuesday", "--save-dir")])
def test_what_others_keep_in_a_folder_for_outputs_is_no_input(lab, folder, option):
    root = fill(lab.folder / "home" / folder, "other/{}.csv", 8)
    put(root / "curve.png", "1")
    (library := lab.folder / "library.sh").write_text("date +%N > $2/$3.pt")
    lab.labq("run", "--name", "a", "-p", "n=1,2", "--", f"sh {library} {option} ~/{folder} {{n}}")
    put(root / "curve.png", "2")
    put(root / "other/9.csv", "1")
    assert stale(lab) == {}


def test_a_file_that_changes_during_one_run_after_another_is_an_output(lab):
    put(lab.folder / "home/tally", "0")
    (library := lab.folder / "library.sh").write_text("echo $2 > $1")
    for n in (1, 2):
        lab.labq("run", "--name", "a", "-p", f"n={n}", "--", f"sh {library} ~/tally {{n}}")
    assert stale(lab) == {}


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("at_once", ["1", "2"])
def test_every_run_has_the_same_data_although_one_builds_a_cache_in_it(lab, count, at_once):
    put(labels := lab.folder / "home/study/labels.csv", "1")
    (library := lab.folder / "library.sh").write_text("[ -e $1/vocab.pkl ] || date > $1/vocab.pkl")
    job = f"sh {library} ~/study; {REPORT}"
    lab.labq("run", "--name", "a", "-p", f"n=1..{count}", "-j", at_once, "--", job)
    assert stale(lab) == {} and len(set(versions(lab))) == 1
    put(labels, "2")
    assert len(stale(lab)) == count


@pytest.mark.parametrize("writers", ["1", "2", "2 3"])
def test_a_run_that_writes_nothing_has_the_inputs_of_those_that_do(lab, writers):
    put(labels := lab.folder / "home/study/labels.csv", "1")
    script = f"for n in {writers}; do [ $n != $2 ] || date > $1/$n.json; done"
    (library := lab.folder / "library.sh").write_text(script)
    lab.labq("run", "--name", "a", "-p", "n=1..4", "-j", "1", "--", f"sh {library} ~/study {{n}}")
    assert stale(lab) == {}
    put(labels, "2")
    assert len(stale(lab)) == 4


def test_a_new_file_counts_in_a_folder_in_which_one_run_has_built_a_cache(lab):
    put(lab.folder / "home/study/labels.csv", "1")
    run_with_library(lab, "~/study", "[ -e vocab.pkl ] || date > vocab.pkl")
    put(lab.folder / "home/study/more.csv", "1")
    assert stale(lab) == BOTH


def test_a_model_that_is_loaded_from_the_folder_for_outputs_counts(lab):
    put(model := lab.folder / "home/bert/model.safetensors", "1")
    script = READS.replace("label-file", "output_dir") + "from_pretrained = os.listdir\n"
    script += "from_pretrained(args.output_dir)\nopen(args.output_dir + '/eval.json', 'w')"
    lab.write("a.py", script)
    lab.labq("run", "--name", "a", "--", "python3 a.py --output_dir ~/bert")
    assert stale(lab) == {}
    put(model, "2")
    assert stale(lab) == {"a.1.0": "data"}


def test_a_backup_of_the_code_among_the_outputs_hinders_no_rerun(lab):
    put(lab.folder / "home/exp/old.txt", "1")
    lab.write("table.csv", "1")
    lab.write("a.sh", "mkdir -p $1/$2; cp *.sh table.csv $1/$2; date | tee $1/$2/train.log")
    lab.describe("jobs.a = { command = 'sh a.sh ~/exp {n}', grid.n = ['one', 'two'] }")
    lab.labq("run", "-j", "1")
    lab.labq("run", "-j", "1", "--rerun", "all")
    assert lab.states() == ["done", "done"] and stale(lab) == {}


def test_a_file_that_runs_find_in_different_states_and_all_change_is_an_output(lab):
    put(tally := lab.folder / "home/tally", "0")
    (library := lab.folder / "library.sh").write_text("echo $2 >> $1")
    lab.describe(f"jobs.a.command = '''sh {library} ~/tally {{n}}; {GATED}'''")
    lab.labq("run", "-p", "n=1", "--detach")
    until(lambda: "1" in tally.read_text())
    lab.labq("run", "-p", "n=2", "--detach")
    until(lambda: "2" in tally.read_text())
    lab.open_gate()
    lab.labq("wait")
    assert stale(lab) == {}


def test_a_model_that_was_trained_by_hand_meanwhile_is_not_moved(lab):
    put(lab.folder / "home/kept/model_old.pt", "1")
    lab.write("a.sh", "date > ~/kept/model_$1.pt")
    lab.describe(f"jobs.a = {{ command = '''sh a.sh {{net}}; {GATED}''', grid.net = ['vit'] }}")
    lab.labq("run", "--detach")
    lab.started(1)
    lab.call("sh", "a.sh", "mine")
    lab.open_gate()
    lab.labq("wait")
    assert "model_mine.pt" in lab.refusal("run", "--rerun", "all")
    (lab.folder / "home/kept/model_mine.pt").touch()
    assert "Moved 1 file that" in lab.labq("run", "--rerun", "all").stderr


def test_a_rerun_finds_the_files_of_a_run_whose_end_is_not_yet_in_the_journal(lab):
    put(lab.folder / "home/kept/model_old.pt", "1")
    lab.describe("jobs.a = { command = 'date > ~/kept/model_{net}.pt', grid.net = ['vit'] }")
    lab.labq("run")
    journal = lab.root / ".labq/ledger/000001/journal.jsonl"
    until(lambda: '"external"' in journal.read_text())
    lab.labq("agent", "stop")
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(line for line in lines if '"external"' not in line))
    assert "Moved 1 file that" in lab.labq("run", "--rerun", "all").stderr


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
        ("python3 a.py", "rows = list('~/study/labels.csv')\nopen('n', 'w').write(rows[0])"),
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
