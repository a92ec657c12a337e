"""After a change, labq asks about a cache that the program made when it was tried by hand."""

import os
import tempfile
import time

import pytest
from bed import on_slurm
from test_contract import user  # noqa: F401
from test_possible_caches import (
    RERUN,
    after_a_change,
    assert_asked_about,
    caching_at,
    describe_library,
    library_with,
)
from test_reruns import ONCE, change_rate, rates

COMMAND = "jobs.train.command = 'python3 train.py {n}'"
TARGETS_WITH_HOSTS = ["ssh", pytest.param("slurm", marks=on_slurm)]


def by_hand(lab, *command):
    """Runs a command in the project, as its author does before the first submission."""
    (out := lab.folder / "out").mkdir(exist_ok=True)
    assert lab.call("env", f"LABQ_OUT={out}", *command).returncode == 0


def start(lab, script, *options, description=COMMAND, arguments=()):
    lab.write(".gitignore", "data/\nignored/")
    lab.write("data/train.csv", "1")
    lab.write("train.py", script)
    lab.describe(description)
    by_hand(lab, "python3", "train.py", "1", *arguments)
    lab.labq("run", "-p", "n=1", *options)


def edit(lab, old="0.01", new="1e-6"):
    lab.write("train.py", (lab.root / "train.py").read_text().replace(old, new))


@after_a_change
@pytest.mark.parametrize(
    ("expression", "cache"),
    [
        ("'features.npy'", "features.npy"),
        ("'data/features.npy'", "data/features.npy"),
        ("Path('data/train.csv').with_suffix('.pkl')", "data/train.pkl"),
        ("f'data/vocab_{len(sys.argv)}.json'", "data/vocab_2.json"),
        ("os.path.expanduser('~/features.npy')", "~/features.npy"),
        ("Path.home() / '.cache' / 'mine' / 'features.npy'", "~/.cache/mine/features.npy"),
    ],
)
def test_a_cache_that_the_code_names(lab, expression, cache, options):
    cache = lab.root / cache.replace("~", str(lab.folder / "home"))
    cache.parent.mkdir(parents=True, exist_ok=True)
    start(lab, caching_at(expression))
    edit(lab)
    assert_asked_about(lab, cache, *options)


def test_a_cache_in_a_temporary_folder(lab):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        lab.env.update(TMPDIR=folder)
        start(lab, caching_at("os.path.join(tempfile.gettempdir(), f'rate_{len(sys.argv)}.npy')"))
        edit(lab)
        assert_asked_about(lab, lab.root / folder / "rate_2.npy", *RERUN)


def test_a_cache_that_only_an_option_names(lab):
    script = caching_at("None").replace("(cache", "(args.features")
    parser = "import argparse\np = argparse.ArgumentParser()\np.add_argument('n')\n"
    parser += "p.add_argument('--features')\nargs = p.parse_args()\n"
    description = "jobs.train.command = 'python3 train.py {n} --features data/f.npy'"
    start(lab, parser + script, description=description, arguments=["--features=data/f.npy"])
    edit(lab)
    assert_asked_about(lab, lab.root / "data/f.npy", *RERUN)


def test_an_ignored_cache_of_a_run_in_place(lab):
    (lab.root / "ignored").mkdir()
    start(lab, caching_at("'ignored/features.npy'"), "--in-place")
    edit(lab)
    assert_asked_about(lab, lab.root / "ignored/features.npy", *RERUN, "--in-place")


@pytest.mark.parametrize("folder", ["~/coco", "{data.coco}"])
def test_a_librarys_cache_beside_the_data(lab, folder):
    (coco := lab.folder / "home/coco").mkdir(parents=True)
    (coco / "labels.txt").write_text("1")
    (library := lab.folder / "library.sh").write_text(library_with("labels.cache"))
    describe_library(lab, library, folder, "data.coco.path = '~/coco'" * (folder != "~/coco"))
    by_hand(lab, "sh", "train.sh", coco)
    lab.labq("run", "-p", "n=1")
    change_rate(lab)
    assert_asked_about(lab, coco / "labels.cache", *RERUN)


def test_a_change_of_the_data_counts_too(lab):
    start(lab, caching_at("'data/f.npy'").replace('"0.01"', "open('data/train.csv').read()"))
    lab.write("data/train.csv", "1e-6")
    assert_asked_about(lab, lab.root / "data/f.npy", *RERUN)


def test_the_earlier_runs_need_not_be_there_any_more(lab):
    start(lab, caching_at("'data/f.npy'"))
    lab.labq("rm", "train")
    edit(lab)
    assert_asked_about(lab, lab.root / "data/f.npy", "-p", "n=1")


def test_a_cache_is_used_while_nothing_has_changed_or_if_it_is_newer_than_the_change(lab):
    start(lab, caching_at("'data/f.npy'"))
    lab.labq("run", "-p", "n=2")
    edit(lab)
    (lab.root / "data/f.npy").unlink()
    by_hand(lab, "python3", "train.py", "1")
    lab.labq("run", "--rerun", "stale", "-p", "n=1,2")
    assert rates(lab) == ["1e-6"] * 2
    edit(lab, "1e-6", "0.5")
    assert "f.npy" in lab.refusal("run", *RERUN)
    lab.labq("run", *RERUN, "--keep-data")


def test_a_read_only_file_is_never_asked_about(lab):
    start(lab, caching_at("'data/words.txt'"))
    edit(lab)
    assert "`chmod a-w`" in lab.refusal("run", *RERUN)
    (lab.root / "data/words.txt").chmod(0o444)
    lab.labq("run", *RERUN)
    edit(lab, "1e-6", "0.5")
    lab.labq("run", *RERUN)
    assert rates(lab) == ["0.01"]


def test_a_cache_that_was_rebuilt_in_place_is_asked_about_after_the_next_change(lab):
    start(lab, caching_at("'data/f.npy'"))
    edit(lab, "0.01", "0.5")
    lab.write("data/f.npy", "0.5")
    lab.labq("run", *RERUN)
    edit(lab, "0.5", "1e-6")
    assert_asked_about(lab, lab.root / "data/f.npy", *RERUN)


def try_and_edit(lab, script):
    """Tries a program by hand, and edits it a minute later."""
    lab.write(".gitignore", "data/")
    lab.write("data/train.csv", "1")
    lab.write("train.py", script)
    lab.describe(COMMAND)
    by_hand(lab, "python3", "train.py", "1")
    edit(lab)
    os.utime(lab.root / "train.py", (time.time() + 60,) * 2)


def test_an_edit_before_the_first_submission(lab):
    try_and_edit(lab, caching_at("'data/f.npy'"))
    assert_asked_about(lab, lab.root / "data/f.npy", "-p", "n=1")


def test_a_cache_that_is_older_than_the_project(lab):
    try_and_edit(lab, caching_at("'data/f.npy'"))
    os.utime(lab.root / "data/f.npy", (1e9, 1e9))
    assert_asked_about(lab, lab.root / "data/f.npy", "-p", "n=1")


@pytest.mark.parametrize(
    "expression",
    [
        "os.path.expanduser('~/kept/f.npy')",
        "Path.home() / 'kept' / 'f.npy'",
        "os.environ['KEPT'] + '/f.npy'",
    ],
)
def test_a_cache_outside_the_project_at_the_first_submission(lab, expression):
    (kept := lab.folder / "home/kept").mkdir()
    lab.env.update(KEPT=str(kept))
    for number in range(6000):
        (kept / f"{number}.npy").touch()
    try_and_edit(lab, caching_at(expression))
    assert_asked_about(lab, kept / "f.npy", "-p", "n=1")


def test_a_cache_in_a_hidden_folder_outside_the_project(lab):
    (hidden := lab.folder / "corpus/.cache").mkdir(parents=True)
    lab.env.update(CORPUS=str(hidden.parent))
    try_and_edit(lab, caching_at("os.path.join(os.environ['CORPUS'], '.cac' + 'he', 'f.npy')"))
    assert_asked_about(lab, hidden / "f.npy", "-p", "n=1")


RESUMING = """
import os
from pathlib import Path
found = sorted(Path("data").glob("*.ckpt"))
rate = found[-1].read_text() if found else os.environ.get("LABQ_RUN", "by hand")
Path("data", f"epoch{len(found)}.ckpt").write_text(rate)
open(os.environ["LABQ_OUT"] + "/lr", "w").write(rate)
"""


def test_a_checkpoint_is_asked_about_although_nothing_has_changed(lab):
    lab.write(".gitignore", "data/")
    lab.write("data/train.csv", "1")
    lab.write("train.py", RESUMING)
    lab.describe(COMMAND)
    by_hand(lab, "python3", "train.py")
    assert "epoch0.ckpt on this machine came from no run" in lab.refusal("run", "-p", "n=1")
    (lab.root / "data/epoch0.ckpt").unlink()
    lab.labq("run", "-p", "n=1")
    assert rates(lab) == ["train.1.0"]


def test_a_cache_of_an_edit_that_was_taken_back(lab):
    start(lab, caching_at("'data/f.npy'").replace("0.01", "1e-6"))
    (lab.root / "data/f.npy").unlink()
    edit(lab, "1e-6", "0.5")
    by_hand(lab, "python3", "train.py", "1")
    edit(lab, "0.5", "1e-6")
    os.utime(lab.root / "train.py", (time.time() + 60,) * 2)
    assert_asked_about(lab, lab.root / "data/f.npy", "-p", "n=2")


@pytest.mark.parametrize("is_by_hand", [True, False], ids=["by hand", "by a run"])
def test_a_cache_beside_an_input_outside_the_project(lab, is_by_hand):
    (source := lab.folder / "corpus/train.txt").parent.mkdir()
    source.write_text("1")
    lab.write("train.py", caching_at("sys.argv[1] + '.npy'"))
    lab.describe(f"jobs.train.command = 'python3 train.py {source} {{n}}'")
    if is_by_hand:
        by_hand(lab, "python3", "train.py", source)
    lab.labq("run", "-p", "n=1")
    edit(lab)
    assert_asked_about(lab, source.with_name("train.txt.npy"), *RERUN)


def test_other_projects_under_a_shared_folder_stop_nothing(lab):
    shared = lab.folder / "scratch"
    for name in (
        "other/cache/f.npy",
        "env/pyvenv.cfg",
        "env/f.cache",
        "clone/.git/x",
        "clone/f.cache",
    ):
        (shared / name).parent.mkdir(parents=True, exist_ok=True)
        (shared / name).touch()
    try_and_edit(lab, f"ROOT = '{shared}'\n" + caching_at("'data/kept.npy'"))
    (lab.root / "data/kept.npy").unlink()
    lab.labq("run", "-p", "n=1")
    assert rates(lab) == ["1e-6"]


def test_a_job_with_a_new_name_is_compared_with_the_last_job(lab):
    start(lab, caching_at("'data/f.npy'"))
    edit(lab)
    said = lab.refusal("run", "--", "python3 -u train.py 1")
    assert "data/f.npy on this machine came before a change to train.py" in said


def test_data_that_changes_after_a_later_trial_by_hand(lab):
    start(lab, caching_at("'data/f.npy'").replace('"0.01"', "open('data/train.csv').read()"))
    (lab.root / "data/f.npy").unlink()
    by_hand(lab, "python3", "train.py", "1")
    lab.write("data/train.csv", "1e-6")
    assert "a change to data/train.csv" in lab.refusal("run", *RERUN)


@pytest.mark.parametrize("user", TARGETS_WITH_HOSTS, indirect=True)
@pytest.mark.parametrize("is_sent", [True, False], ids=["sent", "there"])
def test_a_cache_that_reaches_another_machine(bed, user, is_sent):  # noqa: F811
    folder = user.root / "data" if is_sent else bed.shared / "features"
    cache = folder / "rate.npy"
    if is_sent:
        user.write(".gitignore", "data/")
        user.write("data/train.csv", "1")
    else:
        bed.put(folder / "train.csv", "1").parent.chmod(0o777)
    user.write("train.sh", ONCE.replace("$1", "data/rate.npy" if is_sent else str(cache)))
    user.describe("jobs.train.command = 'sh train.sh {n}'")
    assert user.call("env", f"LABQ_OUT={folder}", "sh", "train.sh").returncode == 0
    user.labq(*user.run, "-p", "n=1")
    change_rate(user)
    assert f"{folder.name}/rate.npy on " in user.refusal(*user.run, *RERUN)
    cache.unlink()
    user.labq(*user.run, *RERUN)
    assert rates(user) == ["1e-6"]


@pytest.mark.parametrize("user", TARGETS_WITH_HOSTS, indirect=True)
def test_a_cache_on_another_machine_at_the_first_submission(bed, user):  # noqa: F811
    cache = bed.shared / "features/rate.npy"
    bed.put(cache.parent / "train.csv", "1").parent.chmod(0o777)
    user.write("train.sh", ONCE.replace("$1", str(cache)))
    user.describe("jobs.train.command = 'sh train.sh {n}'")
    assert user.call("env", f"LABQ_OUT={cache.parent}", "sh", "train.sh").returncode == 0
    change_rate(user)
    os.utime(user.root / "train.sh", (time.time() + 60,) * 2)
    assert f"{cache} on " in user.refusal(*user.run, "-p", "n=1")
    cache.unlink()
    user.labq(*user.run, "-p", "n=1")
    assert rates(user) == ["1e-6"]
