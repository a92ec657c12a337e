"""A replay changes nothing outside its own folder."""

import shutil

from bed import on_slurm


def test_a_replay_trains_anew_in_a_copy_of_writable_data(lab):
    lab.write("models/base", "base\n")
    lab.write("train.sh", "[ -e $1/model ] || { cat $1/base; date +%N; } > $1/model; rm $1/base")
    lab.describe("""
        data.models = { path = "models", writable = true }
        jobs.train.command = "sh train.sh {data.models}"
    """)
    lab.labq("run")
    lab.write("models/base", "base\n")
    model = (lab.root / "models/model").read_text()
    lab.labq("replay", "train.1.0", "--into", "../again")
    assert (lab.root / "models/model").read_text() == model and (lab.root / "models/base").exists()
    again = (lab.folder / "again/data/models/model").read_text()
    assert again.startswith("base\n") and again != model


def test_a_replay_spares_linked_folders_and_earlier_results(lab):
    lab.write(".gitignore", "data/")
    lab.write("data/table", "head\n")
    lab.describe("""
        jobs.first.command = "echo first > {out}/model"
        [jobs.second]
        command = "echo row >> data/table; cd {after.first}/*; cat model; echo second > model"
        after = "first"
    """)
    lab.labq("run")
    assert lab.labq("replay", "second.1.0").stdout == "first\n"
    assert (lab.root / "data/table").read_text() == "head\nrow\n"
    assert lab.saved("first.1.0", "model") == "first\n"
    lab.labq("rm", "first")
    assert lab.labq("replay", "second.1.0").stdout == "first\n"


def test_a_replay_spares_the_checkpoint_of_a_run_that_can_resume(lab):
    lab.describe(
        """
        jobs.own = { command = "echo step >> {out}/last; cat {out}/last; false", resume = true }
        [jobs.fixed]
        command = "echo step >> $MARKS/last; false"
        resume = true
        checkpoint = "MARKED/last"
    """.replace("MARKED", str(lab.marks))
    )
    lab.labq("run", code=1)
    assert lab.labq("replay", "own.1.0", code=1).stdout == "step\n"
    (last,) = lab.root.glob(".labq/carried/own*/out-1/last")
    assert last.read_text() == "step\n"
    assert "own checkpoint" in lab.refusal("replay", "fixed.1.0")


def test_a_clone_says_where_the_code_of_a_run_is(lab):
    lab.labq("run", "--name", "a", "--", "true")
    lab.labq("agent", "stop")
    shutil.rmtree(lab.root / ".labq")
    lab.describe("")
    assert "is not here" in lab.refusal("replay", "a.1.0")


@on_slurm
def test_a_run_of_a_cluster_is_replayed_with_this_machines_data(bed):
    alice = bed.alice
    alice.cluster("fast = '/var/tmp'")
    alice.write("scans/a", "scan\n")
    alice.write("labels/a", "label\n")
    alice.describe("""
        data.scans = { path = "scans", stage = true }
        data.labels.path = "labels"
        data.models.writable = true
        jobs.first.command = "echo first > {out}/a"
        [jobs.train]
        command = "cat {data.scans}/a $LABELS/a {after.first}/*/a | tee {data.models}/model"
        env.vars.LABELS = "{data.labels}"
        after = "first"
    """)
    alice.labq("run", "--on", "c")
    assert alice.labq("replay", "train.1.0", "--into", "../again").stdout == "scan\nlabel\nfirst\n"
    assert (alice.folder / "again/data/models/model").exists()


def test_a_replay_has_the_many_data_files_that_the_record_does_not_list(lab):
    lab.write(".gitignore", "data/*\n!data/.gitkeep\n")
    for name in (".gitkeep", *(f"scan{number}" for number in range(50))):
        lab.write(f"data/{name}", "")
    lab.labq("run", "--name", "a", "--", "ls data | wc -l")
    (record,) = lab.root.glob("runs/a/*/*/run.json")
    assert "scan" not in record.read_text()
    assert lab.labq("replay", "a.1.0").stdout == "50\n"
