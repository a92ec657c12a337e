"""Of a table that came with the code, only the rows that a run writes are its metrics."""

import json
import shutil
from pathlib import Path

import pytest
from harness import GATED, until
from test_metric_files import RECORDED, curves, read


def test_logs_that_came_with_the_code_are_not_the_runs(lab):
    lab.write("old/metrics.csv", "step,stale\n1,5\n")
    lab.labq("run", "--detach", "--", f"printf 'step,loss\\n1,2\\n' > metrics.csv; {GATED}")
    assert until(lambda: curves(lab)) == {"loss": {1: 2}}
    lab.open_gate()
    lab.labq("wait")
    assert curves(lab) == {"loss": {1: 2}} and not list(lab.root.glob("runs/**/.found*"))


# Each adds the run's row to a file that has two rows already.
APPENDING = {
    "h.csv": ("epoch,loss\n1,0.10\n2,0.01\n", "echo 3,5 >> h.csv"),
    "h.jsonl": ('{"step": 1, "loss": 0.1}\n', """echo '{"step": 3, "loss": 5}' >> h.jsonl"""),
    # These read the file and write all of it anew, as programs do with pandas and `json.dump`.
    "wide.csv": (
        "epoch,loss\n1,0.10\n2,0.01\n",
        r"""old=$(awk -F, 'NR > 1 { print $2 + 0 ",," $1 }' wide.csv); """
        r"""printf 'loss,note,epoch\n%s\n5,new,3\n' "$old" > wide.csv""",
    ),
    "h.json": (
        '{"epoch": [1, 2], "loss": [0.1, 0.01]}',
        """new=$(sed -e 's/2]/2, 3]/' -e 's/01]/01, 5]/' h.json); echo "$new" > h.json""",
    ),
}


@pytest.mark.parametrize("name", APPENDING)
@pytest.mark.parametrize("way", ["saves", "digest", "in place"])
def test_rows_that_came_with_the_code_are_not_the_runs(lab, name, way):
    before, append = APPENDING[name]
    lab.write(name, before)
    keys = f"metric_files = '{name}'\n" + ("fetch = false" if way == "digest" else "")
    lab.describe(f"[jobs.a]\ncommand = {json.dumps(f'{append}; {GATED}')}\n{keys}")
    lab.labq("run", "--detach", *(["--in-place"] if way == "in place" else []))
    assert until(lambda: curves(lab)) == {"loss": {3: 5}}
    lab.open_gate()
    lab.labq("wait")
    if way == "digest":
        shutil.rmtree(Path(lab.runs()["a.1.0"]["dir"]) / "saves")
    found, said = read(lab)
    assert found == {"loss": {3: 5}} and "came with the code, and do not count" in said


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_rows_that_a_run_writes_again_at_one_go_are_its_own(lab, options):
    lab.write("metrics.csv", "step,loss\n0,1\n")
    lab.write("a.py", "to = 'metrics.csv'\nopen(to, 'w').write('step,loss\\n0,1\\n1,0.5\\n')")
    lab.labq("run", "--name", "a", *options, "--", "python3", "a.py")
    assert read(lab) == ({"loss": {0: 1, 1: 0.5}}, "")


ROWS = "'step,loss\\n0,1\\n1,0.5\\n'"
READ = "open(to).read()"


@pytest.mark.parametrize(
    ("library", "steps"),
    [
        (f"open(to, 'w').write({ROWS}); {READ}", [0, 1]),
        (f"open('new', 'w').write({ROWS}); os.rename('new', to); {READ}", [0, 1]),
        (f"open(to, 'a').write('1,0.5\\n'); {READ}", [1]),
        (f"old = {READ}; open(to, 'w').write(old + '1,0.5\\n')", [1]),
        (f"open('new', 'w').write({READ} + '1,0.5\\n'); os.rename('new', to)", [1]),
        ("os.rename(to, 'old'); open(to, 'w').write(open('old').read() + '1,0.5\\n')", [1]),
        (f"open(to, 'a').write('1,0.5\\n'); old = {READ}; open(to, 'w').write(old)", [1]),
    ],
    ids=[
        "rewrites",
        "replaces",
        "appends",
        "copies back",
        "copies",
        "renames and copies",
        "appends and copies",
    ],
)
def test_what_a_run_does_to_a_file_decides_and_not_what_its_code_says(lab, library, steps):
    lab.write("metrics.csv", "step,loss\n0,1\n")
    (lab.folder / "logger.py").write_text(f"import os\nto = 'metrics.csv'\n{library}")
    lab.labq("run", "--name", "a", "--", "python3", str(lab.folder / "logger.py"))
    found, said = read(lab)
    assert list(found["loss"]) == steps
    assert ("came with the code, and do not count" in said) == (steps == [1])


REREADS = """
import time
for step in range(3):
    rows = open("metrics.csv").read() if step else "step,loss\\n"
    open("metrics.csv", "w").write(f"{rows}{step},{3 - step}\\n")
    time.sleep(0.3)  # This is the work of an epoch.
"""


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_a_run_that_rereads_its_table_each_epoch_has_all_its_rows(lab, options):
    lab.write("metrics.csv", "step,loss\n0,3\n")
    lab.write("a.py", REREADS)
    lab.labq("run", "--name", "a", *options, "--", "python3 a.py")
    assert read(lab) == ({"loss": {0: 3, 1: 2, 2: 1}}, "")


BACKUPS = {
    "folder": 'shutil.copytree(".", out + "/code", copy_function=shutil.copyfile)',
    "zip": 'shutil.make_archive(out + "/code", "zip")',
    "tar": 'os.system("mkdir $LABQ_OUT/exp; tar czf $LABQ_OUT/exp/code.tar.gz *.py *.csv")',
    "folder elsewhere": 'shutil.copytree(os.getcwd(), os.path.expanduser("~/backups/1"))',
    "tar elsewhere": 'os.system("tar czf ~/code.tgz .")',
    "under an if": 'if not os.getenv("RANK"): shutil.copytree(".", os.getenv("HOME") + "/1")',
    "by a helper": 'save = shutil.make_archive; save(os.getenv("HOME") + "/code", "zip")',
}


def run_with_backup(lab, *steps, keys=""):
    """Runs a program that takes these steps, and then writes the old rows and one more."""
    lab.write("metrics.csv", "step,loss\n100,3\n200,2\n")
    lab.write("earlier/log.csv", "epoch,val_acc\n0,0.9\n1,0.99\n")
    write = 'open("metrics.csv", "w").write("step,loss\\n100,3\\n200,2\\n300,1\\n")'
    lab.write(
        "a.py", "\n".join(["import os, shutil", 'out = os.getenv("LABQ_OUT")', *steps, write])
    )
    lab.describe(f"[jobs.a]\ncommand = 'python3 a.py'\n{keys}")
    lab.labq("run")
    return read(lab)


@pytest.mark.parametrize("keys", ["", "fetch = ['*.pt']"])
@pytest.mark.parametrize("backup", BACKUPS)
def test_a_run_that_backs_up_its_code_has_its_own_rows_and_no_others(lab, backup, keys):
    own = {"loss": {100: 3, 200: 2, 300: 1}}
    assert run_with_backup(lab, BACKUPS[backup], keys=keys) == (own, "")


UNNAMED = 'open("metrics" + ".csv").read()'


@pytest.mark.parametrize(
    "steps",
    [
        [BACKUPS["folder"], 'open("metrics.csv").read()'],
        [BACKUPS["folder"], 'open(out + "/code/metrics.csv").read()'],
        [BACKUPS["zip"], UNNAMED],
        ['kept = open("metrics" + ".csv"); kept.read()', BACKUPS["folder"]],
        [UNNAMED],
        ['os.system("tar czf $LABQ_OUT/code.tgz a.py")', UNNAMED],
        [BACKUPS["folder elsewhere"], UNNAMED],
        ['os.system("cp a.py ~/b.py; cp ~/b.py .")', UNNAMED],
        ['if "BACKUP" in os.environ: shutil.copytree(".", os.environ["BACKUP"])', UNNAMED],
    ],
    ids=[
        "loads it",
        "loads the backup",
        "no name",
        "left open",
        "no backup",
        "not in the backup",
        "backup elsewhere",
        "copy into the code",
        "backup that is not made",
    ],
)
def test_a_run_that_also_loads_a_table_has_only_its_new_rows(lab, steps):
    found, said = run_with_backup(lab, *steps)
    assert found == {"loss": {300: 1}} and "came with the code, and do not count" in said


PLACES = pytest.mark.parametrize("options", [[], ["--in-place"]])


@PLACES
@pytest.mark.parametrize(
    "command",
    [
        "cat old/log.csv > {out}/log.csv; echo 2,5 >> {out}/log.csv",
        "echo 2,5 >> old/log.csv; cp -r old {out}",
    ],
)
def test_old_rows_do_not_count_in_another_file_either(lab, command, options):
    lab.write("old/log.csv", "epoch,loss\n0,1\n1,0.1\n")
    lab.labq("run", "--name", "a", *options, "--", command)
    found, said = read(lab)
    assert found == {"loss": {2: 5}} and "came with the code, and do not count" in said


@PLACES
@pytest.mark.parametrize(
    "copy", ["cp log.csv before.csv", "mkdir {out}/b; cp *.* {out}/b", "cp -r old {out}"]
)
def test_a_copy_of_an_old_file_gives_no_metrics(lab, copy, options):
    lab.write("log.csv", "epoch,loss\n0,1\n")
    lab.write("old/log.csv", "epoch,loss\n0,7\n")
    (events,) = (RECORDED / "tensorboardx/logs").glob("*tfevents*")
    shutil.copy(events, lab.root)
    lab.labq("run", "--name", "a", *options, "--", rf"{copy}; printf 'epoch,loss\n0,2\n' > log.csv")
    assert read(lab) == ({"loss": {0: 2}}, "")


@PLACES
@pytest.mark.parametrize("backup", ["true", "tar cf {out}/code.tar old", "cat old/log.csv"])
def test_a_seeded_run_keeps_a_table_that_equals_an_old_one_elsewhere(lab, backup, options):
    lab.write("old/log.csv", "epoch,loss\n0,1\n")
    command = rf"{backup}; printf 'epoch,loss\n0,1\n' > {{out}}/log.csv"
    lab.labq("run", "--name", "a", *options, "--", command)
    assert read(lab) == ({"loss": {0: 1}}, "")


def test_a_table_in_out_has_all_its_rows_although_its_namesake_in_the_code_has_the_first(lab):
    lab.write("log.csv", "epoch,loss\n0,1\n")
    lab.labq("run", "--name", "a", "--", r"printf 'epoch,loss\n0,1\n1,2\n' > {out}/log.csv")
    assert read(lab) == ({"loss": {0: 1, 1: 2}}, "")


def test_the_old_keys_of_an_object_that_a_run_adds_to_are_not_its_own(lab):
    lab.write("all.json", '{"old": {"acc": 0.7}}')
    script = "old = json.load(open('all.json'))\n"
    script += "json.dump({**old, 'new': {'acc': 0.2}}, open('all.json', 'w'))"
    lab.write("a.py", f"import json\n{script}")
    lab.describe("jobs.a = { command = 'python3 a.py', metric_files = ['all.json'] }")
    lab.labq("run")
    found, said = read(lab)
    assert list(found) == ["new/acc"] and "came with the code, and do not count" in said


def test_the_steps_of_a_checkpoint_that_came_with_the_code_are_not_the_runs(lab):
    recorded = RECORDED / "transformers/out"
    shutil.copytree(recorded / "checkpoint-8", lab.root / "out/checkpoint-8")
    command = f"cat out/*/trainer_state.json; cp -r {recorded}/checkpoint-12 out"
    lab.labq("run", "--name", "a", "--", command)
    found, said = read(lab)
    assert list(found["eval_loss"]) == [12] and "came with the code, and do not count" in said


def test_a_run_that_adds_to_a_table_in_its_backup_has_only_its_new_rows(lab):
    lab.write("metrics.csv", "step,loss\n100,3\n200,2\n")
    lab.write("a.sh", "cp -r . $LABQ_OUT/code; cd $LABQ_OUT/code; echo 300,1 >> metrics.csv")
    lab.labq("run", "--name", "a", "--", "sh a.sh")
    assert curves(lab) == {"loss": {300: 1}}


def test_an_old_log_that_a_run_moves_aside_is_not_its_own_but_one_of_that_size_is(lab):
    lab.write("logs/log.csv", "epoch,loss\n0,1\n")
    lab.write("log.csv", "epoch,val_loss\n0,1\n")
    lab.write(
        "a.sh",
        r"""mv logs before; mkdir logs exp; printf 'epoch,loss\n0,2\n' > logs/log.csv
        cp a.sh exp; printf 'epoch,val_loss\n0,3\n' > exp/log.csv""",
    )
    lab.labq("run", "--name", "a", "--", "sh a.sh")
    assert read(lab) == ({"loss": {0: 2}, "val_loss": {0: 3}}, "")


def test_a_file_of_the_code_that_the_run_writes_anew_is_the_runs(lab):
    for name in ("same.csv", "longer.csv", "linked/log.csv"):
        lab.write(name, "epoch,loss\n1,9\n2,8\n")
    lab.describe(f"""
        jobs.same.command = "printf 'epoch,loss\\\\n1,9\\\\n2,8\\\\n' > same.csv"
        jobs.linked = {{ command = "echo 3,7 >> linked/log.csv", link = ["linked"] }}
        jobs.longer.command = '''
            printf 'epoch,loss\\n1,9\\n' > longer.csv; {GATED}
            printf '2,8\\n3,7\\n' >> longer.csv'''
    """)
    lab.labq("run", "--detach")
    until(lambda: curves(lab, "longer"))
    lab.open_gate()
    lab.labq("wait")
    assert curves(lab, "same") == {"loss": {1: 9, 2: 8}} and curves(lab, "linked") == {}
    assert curves(lab, "longer") == {"loss": {1: 9, 2: 8, 3: 7}}
