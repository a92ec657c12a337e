"""A run that is done again finds nothing of the run that it replaces."""

import re
import tempfile
import time
from pathlib import Path

import pytest
from harness import GATED, below
from test_contract import user  # noqa: F401

# Like nnU-Net, it keeps all folds in one tree, and trains only if it finds no final checkpoint.
# Its folds wait for each other, so that their times say nothing about who wrote what.
TRAIN = """
LR=0.01; fold=$MODELS/net/$NAME; mkdir -p $fold
meet() { touch $MARKS/$1-$LABQ_RUN; until [ $(ls $MARKS | grep -c ^$1) = 2 ]; do sleep 0.05; done; }
meet begun
echo plans > $MODELS/net/plans.json
if [ ! -e $fold/checkpoint_final.pth ]; then echo $LR > $fold/checkpoint_final.pth; fi
cp $fold/checkpoint_final.pth $LABQ_OUT/lr
meet trained
"""

FOLDS = """
data.models = { path = "models", writable = true }
[jobs.train]
command = "sh train.sh"
grid.fold = [0, 1]
env.vars = { MODELS = "{data.models}", NAME = "fold_{fold}" }
"""

RESUMES = """
resume = true
checkpoint = "{data.models}/net/fold_{fold}/checkpoint_latest.pth"
"""

# Trains unless it finds its model.
ONCE = "[ -e $1 ] || echo 0.01 > $1; cp $1 $LABQ_OUT/lr\n"


def rates(lab):
    return [lab.saved(run, "lr").strip() for run in lab.runs("train")]


def change_rate(lab):
    lab.write("train.sh", (lab.root / "train.sh").read_text().replace("0.01", "1e-6"))


def describe_one(lab, *lines, model="{data.models}/model"):
    lab.write("train.sh", ONCE)
    job = [f"command = 'sh train.sh {model}'", *lines]
    lab.describe(
        "\n".join(["data.models = { path = 'models', writable = true }", "[jobs.train]", *job])
    )


def test_one_fold_of_a_shared_tree_is_trained_anew_and_can_be_restored(user):  # noqa: F811
    # One machine, since lab machines without a drive have a tree each.
    config, run = user.folder / ".config/labq/config.toml", user.run
    config.write_text(config.read_text().replace("'csh', ", "").replace("slots = 1", "slots = 2"))
    user.write("train.sh", TRAIN)
    user.write("models/pretrained", "mine")
    user.describe(FOLDS + RESUMES)
    user.labq(*run)

    def finals():
        if run[2] != "local":
            user.labq("data", "pull", "models", "--on", run[2])
        paths = sorted(user.root.glob("models/net/*/checkpoint_final.pth"))
        return [path.read_text().strip() for path in paths]

    assert finals() == ["0.01", "0.01"]
    change_rate(user)
    assert "to the trash" in user.labq(*run, "-p", "fold=0", "--rerun", "stale").stderr
    assert rates(user) == finals() == ["1e-6", "0.01"]
    assert (user.root / "models/pretrained").read_text() == "mine"

    user.labq("restore", "--replace")
    assert rates(user) == finals() == ["0.01", "0.01"]

    def in_trash():
        return [
            path
            for home in (
                user.folder,
                user.bed.home("noisy"),
                user.bed.home("login"),
                user.bed.drive,
            )
            for path in below(home, "trash/state/*/models/net/fold_0/*.pth")
        ]

    assert "1e-6\n" in [path.read_text() for path in in_trash()]
    user.labq("trash", "--empty")
    assert not in_trash()


def test_a_rerun_is_refused_while_a_file_may_be_another_runs(lab):
    lab.write("train.sh", TRAIN.replace("$NAME", "$(echo $NAME | cksum | tr -d ' ')"))
    lab.describe(FOLDS)
    lab.labq("run", "-j", "2")
    change_rate(lab)
    assert "it ran beside train.2.0" in lab.refusal("run", "-p", "fold=0", "--rerun", "stale")
    assert rates(lab) == ["0.01", "0.01"]
    lab.labq("run", "--rerun", "stale")
    assert rates(lab) == ["1e-6", "1e-6"]


def test_only_the_files_of_the_job_that_is_redone_go(lab):
    lab.write("train.sh", ONCE)
    lab.describe("""
        data.models = { path = "models", writable = true }
        jobs.prepare.command = "echo prepared > {data.models}/prepared"
        jobs.train = { command = "sh train.sh {data.models}/model", after = "prepare" }
    """)
    lab.labq("run")
    lab.write("models/notes", "mine")
    change_rate(lab)
    lab.labq("run", "train", "--rerun", "all")
    assert rates(lab) == ["1e-6"]
    assert sorted(path.name for path in lab.root.glob("models/*")) == ["model", "notes", "prepared"]
    (old,) = lab.root.glob(".labq/trash/state/*/models/*")
    assert (old.name, old.read_text()) == ("model", "0.01\n")


@pytest.mark.parametrize("earlier", [[["run"], ["rm", "train"]], [["run", "--trial"]]], ids=str)
def test_a_removed_run_or_a_trial_leaves_nothing_to_the_next(lab, earlier):
    describe_one(lab)
    for command in earlier:
        lab.labq(*command)
    change_rate(lab)
    lab.labq("run")
    assert rates(lab) == ["1e-6"]


def test_a_failed_run_keeps_its_files_until_its_code_changes(lab):
    describe_one(lab)
    lab.write("train.sh", "echo 0.01 >> $1; cp $1 $LABQ_OUT/lr; grep -q 1e-6 $1")
    lab.labq("run", code=1)
    lab.labq("run", code=1)
    assert (lab.root / "models/model").read_text() == "0.01\n0.01\n"
    change_rate(lab)
    lab.labq("run")
    assert rates(lab) == ["1e-6"]


def test_starting_over_also_leaves_a_checkpoint_outside_the_data_sets(lab):
    folder = lab.folder / "checkpoints"
    folder.mkdir()
    lab.write("train.sh", "echo step >> $1; cp $1 $LABQ_OUT/lr; test -e $MARKS/gate")
    lab.describe(f"""
        [jobs.train]
        command = "sh train.sh {folder}/last.pt"
        resume = true
        checkpoint = "{folder}/last.pt"
    """)
    lab.labq("run", code=1)
    lab.labq("run", code=1)
    assert (folder / "last.pt").read_text() == "step\nstep\n"
    lab.open_gate()
    lab.labq("run", "--afresh")
    assert rates(lab) == ["step"]


def test_a_new_value_may_not_go_on_from_the_checkpoint_of_the_old_one(lab):
    describe_one(lab, "resume = true", "checkpoint = '{data.models}/model'", "defaults.lr = 1")
    lab.labq("run")
    change_rate(lab)
    refusal = lab.refusal("run", "-p", "lr=2")
    assert "checkpoint of train.1.0" in refusal and "a path with {lr}" in refusal
    lab.labq("rm", "train.1.0")
    lab.labq("run", "-p", "lr=2")
    assert rates(lab) == ["1e-6"]
    assert "has become that of train.2.0" in lab.refusal("restore")


def test_a_checkpoint_that_no_run_wrote_is_used_only_on_request(lab):
    describe_one(lab, "resume = true", "checkpoint = '{data.models}/model'")
    lab.write("models/model", "by hand")
    assert "which no known run wrote" in lab.refusal("run")
    lab.labq("run", "--keep-data")
    assert rates(lab) == ["by hand"]


def test_a_file_that_a_run_changed_in_place_is_neither_moved_nor_built_on(lab):
    describe_one(lab)
    lab.write("train.sh", "echo tuned >> $1")
    model = lab.write("models/model", "pretrained\n")
    lab.labq("run")
    assert "which was there before it" in lab.refusal("run", "--rerun", "all")
    assert model.read_text() == "pretrained\ntuned\n" and lab.states() == ["done"]


def test_a_model_goes_that_was_saved_by_its_path_in_the_project_and_with_an_old_time(lab):
    lab.write("models/notes", "mine")
    save = "echo 0.01 > models/final; touch -d 2020-01-01 models/final"
    lab.write("train.sh", f"[ -e models/final ] || {{ {save}; }}; cp models/final $LABQ_OUT/lr")
    lab.describe("""
        data.models = { path = "models", writable = true }
        jobs.train.command = "sh train.sh"
        jobs.predict = { command = "cat {data.models}/final", after = "train" }
    """)
    lab.labq("run")
    change_rate(lab)
    lab.labq("run", "--rerun", "stale")
    assert rates(lab) == ["1e-6"] and lab.labq("logs", "predict").stdout == "1e-6\n"


def test_a_trial_overwrites_no_model_of_a_finished_run(lab):
    describe_one(lab, "defaults.fold = 0", model="{data.models}/{fold}")
    lab.labq("run")
    assert "what train.1.0 has saved" in lab.refusal("run", "--trial")
    lab.labq("run", "--trial", "-p", "fold=1")
    assert (lab.root / "models/0").read_text() == "0.01\n"


def test_a_checkpoint_in_a_linked_folder_goes_too(user):  # noqa: F811
    user.write("train.sh", ONCE)
    user.write("ckpt/pretrained", "mine")
    user.describe("jobs.train = { command = 'sh train.sh ckpt/model', link = ['ckpt'] }")
    user.labq(*user.run)
    change_rate(user)
    user.labq(*user.run, "--rerun", "stale")
    assert rates(user) == ["1e-6"] and (user.root / "ckpt/pretrained").read_text() == "mine"


@pytest.mark.parametrize("user", ["ssh"], indirect=True)
def test_a_file_that_was_sent_in_the_runs_first_second_stays(user):  # noqa: F811
    """A copy on a host has its time cut to whole seconds."""
    user.write("train.sh", ONCE)
    user.write("ckpt/pretrained", "mine")
    user.describe("jobs.train = { command = 'sh train.sh ckpt/model', link = ['ckpt'] }")
    # The kernel's clock for files lags a little.
    time.sleep(1.02 - time.time() % 1)
    (user.root / "ckpt/pretrained").touch()
    user.labq(*user.run)
    change_rate(user)
    assert "Moved 1 file that" in user.labq(*user.run, "--rerun", "stale").stderr


def test_a_cache_in_an_ignored_data_folder_goes_and_a_download_stays(bed, user):  # noqa: F811
    cached = ONCE.replace("$1", "data/features.npy")
    library = bed.put(bed.shared / "download.sh", "mkdir -p $1/MNIST/raw; touch $1/MNIST/raw/$$")
    download = f"sh {library} data"
    user.write("train.sh", f"{download}\necho row >> data/table.csv\n{cached}")
    user.write(".gitignore", "data/")
    user.write("data/table.csv", "")
    user.describe("jobs.train.command = 'sh train.sh'")
    user.labq(*user.run)
    change_rate(user)
    assert "Moved 1 file" in user.labq(*user.run, "--rerun", "stale").stderr
    assert rates(user) == ["1e-6"]


def test_a_file_that_may_be_a_cache_or_the_users_is_not_moved_and_not_built_on(lab):
    lab.write(".gitignore", "data/")
    lab.write("data/train.csv", "1")
    lab.write("train.sh", ONCE)
    lab.describe("jobs.train.command = 'sh train.sh data/features.npy'")
    lab.labq("run")
    change_rate(lab)
    assert "may be its cache or your data" in lab.refusal("run", "--rerun", "stale")
    assert (lab.root / "data/features.npy").read_text() == "0.01\n"


def test_what_the_user_adds_to_data_during_a_run_stays(lab):
    lab.write(".gitignore", "data/")
    lab.write("data/train.csv", "1")
    lab.write("train.sh", "cat data/train.csv")
    lab.write("prepare.sh", "date > data/more.csv; date > data/pretrained.pt")
    lab.describe(f"jobs.a.command = '''sh train.sh; {GATED}'''")
    lab.labq("run", "--detach")
    lab.started(1)
    added = ["train.csv", "more.csv", "pretrained.pt", "scans/1.nii"]
    (lab.root / "data/train.csv").unlink()
    for name in added:
        lab.write(f"data/{name}", "2")
    lab.open_gate()
    lab.labq("wait")
    said = lab.refusal("run", "--rerun", "stale")
    for name in ("pretrained.pt", "scans/1.nii"):
        assert name in said and "`touch`" in said
        (lab.root / "data" / name).touch()
    lab.labq("run", "--rerun", "stale")
    assert [(lab.root / "data" / name).read_text() for name in added] == ["2"] * len(added)


@pytest.mark.parametrize("model", ["models/last", "models/last.pt"])
def test_a_model_at_a_path_outside_the_project_goes_too(bed, user, model):  # noqa: F811
    """The job names the file itself, or only the folder that a library saves in."""
    folder = f"~/{model}" if "." not in model else "~/models"
    library = bed.put(bed.shared / "fit.sh", ONCE.replace("$1", f"~/{model}").replace("0.01", "$1"))
    user.write("train.sh", f"mkdir -p ~/models; sh {library} 0.01")
    user.describe(f"jobs.train.command = 'sh train.sh {folder}'")
    user.labq(*user.run)
    change_rate(user)
    user.labq(*user.run, "--rerun", "stale")
    assert rates(user) == ["1e-6"]


def test_a_model_among_the_users_own_files_is_not_moved_and_not_built_on(lab):
    shelf = lab.folder / "home/shelf"
    shelf.mkdir(parents=True)
    (shelf / "notes").write_text("mine")
    library = lab.folder / "fit.sh"
    library.write_text(
        "touch $1/MNIST.gz\n" + ONCE.replace("$1", "$1/best.pt").replace("0.01", "$2")
    )
    lab.write("train.sh", f"sh {library} $1 0.01")
    lab.describe("jobs.train.command = 'sh train.sh ~/shelf'")
    lab.labq("run")
    change_rate(lab)
    assert "shelf/best.pt" in lab.refusal("run", "--rerun", "stale")
    (shelf / "best.pt").unlink()
    lab.labq("run", "--rerun", "stale")
    assert rates(lab) == ["1e-6"] and (shelf / "notes").exists()


CACHING = """
import os, sys
cache = "data/features.npy"
if not os.path.exists(cache):
    open(cache, "w").write("0.01")
open(os.environ["LABQ_OUT"] + "/lr", "w").write(open(cache).read())
open(f"data/model-{sys.argv[1]}.pt", "w").write("weights")
"""


def describe_caching(lab, command="python3 train.py {n}"):
    lab.write(".gitignore", "data/")
    lab.write("data/train.csv", "1")
    lab.write("train.py", CACHING)
    lab.describe(f"jobs.train.command = '''{command}'''")


def test_a_new_run_gets_no_cache_of_the_code_before_a_change(user):  # noqa: F811
    describe_caching(user)
    user.labq(*user.run, "-p", "n=1")
    assert "Moved" not in user.labq(*user.run, "-p", "n=2").stderr
    user.write("train.py", CACHING.replace("0.01", "1e-6"))
    assert "Moved 1 file" in user.labq(*user.run, "-p", "n=3").stderr
    assert "Moved" not in user.labq(*user.run, "-p", "n=4").stderr
    assert rates(user) == ["0.01", "0.01", "1e-6", "1e-6"]


def test_an_old_cache_stays_while_its_runs_go_on_and_is_kept_from_other_jobs(lab):
    describe_caching(lab, f"python3 train.py {{n}}; {GATED}")
    lab.labq("run", "-p", "n=1", "--detach")
    lab.started(1)
    lab.write("train.py", CACHING.replace("0.01", "1e-6"))
    typed = ["run", "--name", "typed", "--", "python3", "train.py", "2"]
    assert "train.1.0 may still use it" in lab.refusal(*typed)
    lab.open_gate()
    lab.labq("wait")
    assert "features.npy on this machine appeared during the stale run train.1.0" in lab.refusal(
        *typed
    )
    (lab.root / "data/features.npy").unlink()
    lab.labq(*typed)
    assert lab.saved("typed.1.0", "lr") == "1e-6" and (lab.root / "data/model-1.pt").exists()


def test_a_cache_is_known_by_the_values_that_runs_share_and_can_be_restored(lab):
    describe_caching(lab, "python3 train.py {n} {size}")
    script = CACHING.replace('"data/features.npy"', 'f"data/reads_{sys.argv[2]}.npy"')
    lab.write("train.py", script)
    lab.labq("run", "-p", "n=1", "-p", "size=32,64", "-j1")
    lab.write("train.py", script.replace("0.01", "1e-6"))
    assert "Moved 1 file" in lab.labq("run", "-p", "n=2", "-p", "size=64").stderr
    assert rates(lab) == ["0.01", "0.01", "1e-6"]
    assert "Caches of train.2.0: reads_64.npy" in lab.labq("trash").stdout
    (lab.root / "data/reads_64.npy").unlink()
    lab.labq("restore", "train.2")
    assert (lab.root / "data/reads_64.npy").read_text() == "0.01"
    assert "empty" in lab.labq("trash").stderr


def test_notes_that_the_user_writes_beside_a_runs_model_stay(lab):
    lab.write("train.sh", f"mkdir -p $1; set -- $1/model.pt\n{ONCE}")
    lab.describe(f"jobs.train.command = '''sh train.sh ~/exp; {GATED}'''")
    lab.labq("run", "--detach")
    lab.started(1)
    notes = lab.folder / "home/exp/notes.md"
    notes.write_text("mine")
    lab.open_gate()
    lab.labq("wait")
    assert "Moved 1 file" in lab.labq("run", "--rerun", "all").stderr and notes.exists()


# Like PyTorch Geometric, it chooses its own paths below a root, and works its cache out only once.
LIBRARY = """
mkdir -p $1/QM9/raw $1/QM9/processed $1/ml-1m $1/logs/version_$3 $1/n$3
touch $1/QM9/raw/gdb9.sdf $1/ml-1m.zip $1/ml-1m/ratings.dat
touch $1/logs/version_$3/last.ckpt $1/n$3/best.pt
[ -e $1/QM9/processed/data_v1.pt ] || echo $2 > $1/QM9/processed/data_v1.pt
cp $1/QM9/processed/data_v1.pt $LABQ_OUT/lr
"""


ELSEWHERE = [pytest.param(root, marks=pytest.mark.field) for root in ("{data.sets}", "~/datasets")]


@pytest.mark.parametrize("root", ["data", *ELSEWHERE])
def test_a_cache_whose_path_a_library_chooses_does_not_reach_a_new_run(bed, user, root):  # noqa: F811
    library = bed.put(bed.shared / "library.sh", LIBRARY)
    user.write(".gitignore", "data/\nsets/")
    user.write("data/train.csv", "1")
    user.write("train.sh", f"sh {library} $1 0.01 $2")
    user.describe(f"""
        data.sets = {{ path = "sets", writable = true }}
        jobs.train.command = "sh train.sh {root} {{n}}"
    """)
    user.labq(*user.run, "-p", "n=1")
    change_rate(user)
    said = user.refusal(*user.run, "-p", "n=2")
    ((cache, machine),) = re.findall(
        r"(\S+) on (\S+).* appeared during the stale run train.1.0", said
    )
    assert cache.endswith("QM9/processed/data_v1.pt")
    bed.as_root("laptop" if machine == "this" else machine, "rm", cache)
    # The downloads and the stale run's own files are no hindrance, and stay.
    assert "Moved" not in user.labq(*user.run, "-p", "n=2").stderr
    assert rates(user) == ["0.01", "1e-6"]


@pytest.mark.parametrize(
    ("name", "is_asked"),
    [
        ("memo/joblib/f/3f1a09c2778b41e6a5d0c9e2417b8d55/output.pkl", True),
        ("processed/data.pt", True),
        ("tokens_100000.pkl", True),
        ("split_rep0_version2.pkl", True),
        ("vocab.json", True),
        ("processed/train.csv", True),
        ("imdb_eval.json", True),
        ("eval_results.json", True),
        ("net/plans.json", False),
        ("logs/loss.txt", False),
        ("$(date +%F_%H-%M-%S).pt", False),
        ("model_$(date +%s).pt", False),
        ("$LABQ_RUN/model.pt", False),
    ],
)
def test_only_a_name_that_no_other_run_has_shows_a_file_to_be_no_cache(lab, name, is_asked):
    library = lab.folder / "library.sh"
    library.write_text(f"file=$1/{name}; mkdir -p $(dirname $file); echo $2 > $file")
    lab.write("train.sh", f"sh {library} $1 0.01 data.pt")
    lab.describe("""
        data.sets = { path = "sets", writable = true }
        jobs.train.command = "sh train.sh {data.sets} {n}"
    """)
    lab.labq("run", "-p", "n=1")
    change_rate(lab)
    said = lab.labq("run", "-p", "n=2", code=None).stderr
    assert ("appeared during" in said or "Moved" in said) == is_asked


@pytest.mark.parametrize("cache", ["{folder}/features.pkl", "~/.cache/mine/features.pkl"])
def test_a_cache_among_temporary_files_goes_too(lab, cache):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        cache = cache.format(folder=folder)
        lab.write("train.sh", f"mkdir -p ~/.cache/mine\n{ONCE}".replace("$1", cache))
        lab.describe("jobs.train.command = 'sh train.sh'")
        lab.labq("run")
        assert "stale" not in lab.labq("status").stdout
        change_rate(lab)
        lab.labq("run", "--rerun", "stale")
    assert rates(lab) == ["1e-6"]


@pytest.mark.parametrize(
    "cache",
    [
        "Path.home() / '.cache' / 'mine' / 'features.npy'",
        "os.path.join(os.path.expanduser('~'), 'features.npy')",
        "f'{tempfile.gettempdir()}/features.npy'",
        "Path(os.environ['WORK']) / 'features.npy'",
        "Path(os.getenv('FEATURE_CACHE')) / str(64)",
        "os.path.join(tempfile.gettempdir(), f'features_{len(sys.argv)}.npy')",
        "Path.home() / '.cache' / f'{__name__}' / 'features.npy'",
    ],
    ids=["home", "joined", "tmpdir", "variable", "cache variable", "any name", "any folder"],
)
def test_a_cache_goes_whose_path_the_program_puts_together(lab, cache):
    script = CACHING.replace('"data/features.npy"', cache).rsplit("open(f", 1)[0]
    script = f"import tempfile\nfrom pathlib import Path\n{script}"
    for name in ("mine", "__main__"):
        (lab.folder / "home/.cache" / name).mkdir(parents=True)
    lab.write("train.py", script)
    lab.describe("jobs.train.command = 'python3 train.py {n}'")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        lab.env.update(TMPDIR=folder, WORK=folder, FEATURE_CACHE=folder)
        lab.labq("run", "-p", "n=1")
        assert "stale" not in lab.labq("status").stdout
        lab.write("train.py", script.replace("0.01", "1e-6"))
        lab.labq("run", "--rerun", "stale", "-p", "n=1")
    assert rates(lab) == ["1e-6"]


def test_a_cache_goes_from_a_temporary_folder_that_the_job_sets_and_a_tally_stays(lab):
    cache = ONCE.replace("$1", '"$WORK"/features.npy')
    lab.write("train.sh", f"{cache}echo ran >> $WORK/tally.txt")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        lab.describe(f"jobs.train = {{ command = 'sh train.sh', env.vars.WORK = '{folder}' }}")
        lab.labq("run")
        change_rate(lab)
        lab.labq("run", "--rerun", "stale")
        assert rates(lab) == ["1e-6"] and Path(folder, "tally.txt").read_text() == "ran\nran\n"


SHARES_A_TABLE = """
import logging, pathlib, sys
TABLE = pathlib.Path.home() / "all.csv"
log = pathlib.Path.home() / "train.log"
logging.basicConfig(filename=log)
logging.error(sys.argv[1])
with open(TABLE, "a") as file:
    print(sys.argv[1], 0.01, file=file)
"""


def test_a_table_and_a_log_that_all_runs_add_to_stay(lab):
    lab.write("train.py", SHARES_A_TABLE)
    lab.describe("jobs.train.command = 'python3 train.py {n}'")
    lab.labq("run", "-p", "n=1")
    lab.write("train.py", SHARES_A_TABLE.replace("0.01", "7"))
    lab.labq("run", "-p", "n=2")
    lab.labq("run", "-p", "n=1", "--rerun", "stale")
    assert (lab.folder / "home/all.csv").read_text() == "1 0.01\n2 7\n1 7\n"
    assert len((lab.folder / "home/train.log").read_text().splitlines()) == 3
