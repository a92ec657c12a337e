"""A later job cannot change the results that it reads through `{after.JOB}`."""

from pathlib import Path

from harness import GATED, kill
from test_contract import user  # noqa: F401

PRETRAIN = 'jobs.pretrain.command = "echo pretrained > {out}/model; echo 1 > {out}/other"\n'


def files_of(lab, run):
    saves = lab.outside(Path(lab.runs(run)[run]["dir"])) / "saves"
    return {str(path.relative_to(saves)) for path in saves.rglob("*") if path.is_file()}


def test_a_run_that_saves_in_place_changes_only_its_own_copy(user):  # noqa: F811
    user.describe(
        PRETRAIN
        + """
        [jobs.tune]
        command = "m={after.pretrain}/pretrain.1.0/model; cat $m > {out}/start; echo {task} > $m"
        after = "pretrain"
        grid.task = ["a", "b", "c"]
    """
    )
    user.labq(*user.run)
    assert user.saved("pretrain.1.0", "model") == "pretrained\n"
    for run, task in zip(user.runs("tune"), "abc", strict=True):
        assert user.saved(run, "start") == "pretrained\n"
        assert user.saved(run, "written-to-after/pretrain/pretrain.1.0/model") == f"{task}\n"


def test_nothing_is_added_to_a_result_or_renamed_or_deleted_in_it(lab):
    lab.describe(
        PRETRAIN
        + """
        [jobs.tidy]
        command = '''cd $(realpath {after.pretrain}/*); ls > {out}/seen
                     mv model renamed; rm other; mkdir new; touch new/file'''
        after = "pretrain"
        reps = 2
    """
    )
    lab.labq("run", "-j", "1")
    assert files_of(lab, "pretrain.1.0") == {"model", "other"}
    assert lab.saved("tidy.1.1", "seen") == "model\nother\n"
    assert "written-to-after/pretrain/pretrain.1.0/new/file" in files_of(lab, "tidy.1.1")


def test_saved_paths_into_an_earlier_result_go_on_working(lab):
    lab.describe(
        PRETRAIN
        + """
        [jobs.pick]
        command = '''m={after.pretrain}/pretrain.1.0/model; ln -s $m {out}/link
                     echo $m > {out}/path
                     cat {after.pretrain}/*/../../param2val.yaml {after.pretrain}/*/../run.json'''
        after = "pretrain"
        [jobs.use]
        command = "cat {after.pick}/*/link $(cat {after.pick}/*/path) > {out}/seen"
        after = "pick"
    """
    )
    lab.labq("run")
    assert lab.saved("use.1.0", "seen") == "pretrained\n" * 2
    lab.labq("agent", "stop")
    assert lab.saved("pick.1.0", "link") == "pretrained\n"


def test_a_file_that_is_too_large_to_copy_is_read_only(bed):
    alice = bed.alice
    alice.describe("""
        targets.local.max_full = 100
        jobs.pretrain.command = "truncate -s 300M {out}/model"
        jobs.tune.command = "echo tuned > {after.pretrain}/pretrain.1.0/model"
        jobs.tune.after = "pretrain"
    """)
    alice.labq("run", code=None)
    model = alice.outside(Path(alice.runs()["pretrain.1.0"]["dir"])) / "saves/model"
    assert model.stat().st_size == 300 << 20
    # A disk that can clone files copies any at no cost.
    if alice.states("tune") != ["done"]:
        assert alice.json("why", "tune.1.0")["causes"][0]["code"] == "result-read-only"


def test_what_a_run_wrote_to_its_copy_outlasts_a_crash(lab):
    lab.describe(
        PRETRAIN
        + f"""
        [jobs.tune]
        command = '''echo $LABQ_ATTEMPT > {{after.pretrain}}/pretrain.1.0/last; {GATED}'''
        after = "pretrain"
        resume = true
        retries = 1
    """
    )
    lab.labq("run", "--detach")
    kill(lab.started(1)[0][2])
    lab.started(2)
    lab.open_gate()
    lab.labq("wait")
    assert sorted(path.read_text() for path in lab.root.glob("runs/tune/**/last")) == ["1\n", "2\n"]
