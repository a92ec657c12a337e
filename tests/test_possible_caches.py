"""After a change, labq asks about a file that may be the cache of a stale run."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from bed import HELD
from harness import GATED
from test_contract import user  # noqa: F401
from test_reruns import CACHING, ONCE, change_rate, rates

RERUN = ["--rerun", "stale", "-p", "n=1"]
after_a_change = pytest.mark.parametrize("options", [RERUN, ["-p", "n=2"]], ids=["rerun", "new"])


def assert_asked_about(lab, cache, *options):
    """The run is refused while the cache is there, and has the new rate once that is deleted."""
    said = lab.refusal("run", *options)
    assert str(cache) in said and "Moved" not in said
    cache.unlink()
    lab.labq("run", *options)
    assert rates(lab)[-1] == "1e-6"


def caching_at(path):
    """Returns a program that keeps its rate at the path that this expression gives."""
    script = CACHING.replace('"data/features.npy"', path).rsplit("open(f", 1)[0]
    return f"import tempfile\nfrom pathlib import Path\n{script}"


def library_with(cache):
    """Returns a script that keeps its second argument in the folder that its first names."""
    return f"set -- $1/{cache} $2; mkdir -p $(dirname $1)\n" + ONCE.replace("0.01", "$2")


def describe_library(lab, library, folder, data=""):
    lab.write("train.sh", f"sh {library} $1 0.01")
    lab.describe(f"{data}\njobs.train.command = 'sh train.sh {folder} {{n}}'")


@after_a_change
@pytest.mark.parametrize("name", ["f'{__name__}.npy'", "__name__", "sys.argv[0]"])
def test_a_name_with_no_fixed_part_in_a_temporary_folder(lab, name, options):
    script = caching_at(f"os.path.join(tempfile.gettempdir(), {name})")
    lab.write("train.py", script)
    lab.describe("jobs.train.command = 'python3 train.py {n}'")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        lab.env.update(TMPDIR=folder)
        lab.labq("run", "-p", "n=1")
        lab.write("train.py", script.replace("0.01", "1e-6"))
        (cache,) = (path for path in Path(folder).iterdir() if path.is_file())
        assert_asked_about(lab, cache, *options)


@after_a_change
def test_a_folder_that_a_library_names_after_itself_in_a_shared_one(lab, options):
    cache = lab.folder / "home/.cache/memo/output.pkl"
    cache.parent.mkdir(parents=True)
    (library := lab.folder / "memo").write_text(library_with("memo/output.pkl"))
    lab.write("train.sh", f"cd {library.parent}; sh memo ~/.cache $1")
    lab.describe("jobs.train.command = 'sh train.sh 0.01 {n} memo'")
    lab.labq("run", "-p", "n=1")
    lab.describe("jobs.train.command = 'sh train.sh 1e-6 {n} memo'")
    assert_asked_about(lab, cache, *options)


@after_a_change
@pytest.mark.parametrize(
    ("folder", "expression"),
    [
        ("home/.cache/mylib", "os.path.expanduser('~/.cache/mylib')"),
        ("home/features", "os.path.expanduser('~/features')"),
        ("clone/artifacts", "Path(__file__).parents[1] / 'artifacts'"),
    ],
)
def test_a_path_that_only_a_package_of_the_users_names(lab, folder, expression, options):
    cache = lab.folder / folder / "v1/features.npy"
    cache.parent.mkdir(parents=True)
    source = caching_at(f"os.sep.join([str({expression}), 'v1', 'features.npy'])")
    (library := lab.folder / "clone/src/mylib.py").parent.mkdir(parents=True)
    library.write_text(source)
    # Python would take its compiled copy for an edit of the same size and second.
    lab.env.update(PYTHONPATH=str(library.parent), PYTHONDONTWRITEBYTECODE="1")
    lab.write("train.py", "import mylib")
    lab.describe("jobs.train.command = 'python3 train.py {n}'")
    lab.labq("run", "-p", "n=1")
    library.write_text(source.replace("0.01", "1e-6"))
    assert_asked_about(lab, cache, *options)


@after_a_change
@pytest.mark.parametrize("cache", ["labels.cache", "cache/labels.txt"])
@pytest.mark.parametrize("folder", ["~/coco", "{data.coco}"])
def test_a_librarys_cache_beside_the_data(lab, folder, cache, options):
    (coco := lab.folder / "home/coco/cache").mkdir(parents=True)
    (coco.parent / "labels.txt").write_text("1")
    (library := lab.folder / "library.sh").write_text(library_with(cache))
    declared = "data.coco.path = '~/coco'" if folder == "{data.coco}" else ""
    describe_library(lab, library, folder, declared)
    lab.labq("run", "-p", "n=1")
    assert "stale" not in lab.labq("status").stdout
    change_rate(lab)
    assert_asked_about(lab, coco.parent / cache, *options)


@after_a_change
def test_a_cache_that_looks_like_the_samples_of_its_data_set(lab, options):
    for number in range(6):
        lab.write(f"set/{number}.npy", "1")
    script = caching_at("sys.argv[2] + '/features.npy'")
    lab.write("train.py", script)
    lab.describe("data.s.path = 'set'\njobs.train.command = 'python3 train.py {n} {data.s}'")
    lab.labq("run", "-p", "n=1")
    lab.write("train.py", script.replace("0.01", "1e-6"))
    assert_asked_about(lab, lab.root / "set/features.npy", *options)


@after_a_change
def test_a_librarys_cache_of_the_samples_type_in_a_folder_of_its_own(lab, options):
    lab.write("set/raw/1.pt", "1")
    (library := lab.folder / "library.sh").write_text(library_with("processed/all.pt"))
    describe_library(lab, library, "{data.s}", "data.s.path = 'set'")
    lab.labq("run", "-p", "n=1")
    change_rate(lab)
    assert_asked_about(lab, lab.root / "set/processed/all.pt", *options)


@after_a_change
@pytest.mark.parametrize(
    ("sample", "cache"),
    [("{}.npy", "mean.npy"), ("part{}.txt", "vocab.txt"), ("cat{}.png", "cat1_small.png")],
)
def test_a_librarys_cache_of_the_samples_type_beside_them(lab, sample, cache, options):
    for number in range(6):
        lab.write(f"set/{sample.format(number)}", "1")
    (library := lab.folder / "library.sh").write_text(library_with(cache))
    describe_library(lab, library, "{data.s}", "data.s.path = 'set'")
    lab.labq("run", "-p", "n=1")
    change_rate(lab)
    assert_asked_about(lab, lab.root / "set" / cache, *options)


@after_a_change
@pytest.mark.parametrize("folder", [".cache/memo", ".memo"])
def test_a_cache_in_an_installed_librarys_own_folder(lab, folder, options):
    venv = lab.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (record := packages / "memo-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: memo\nVersion: 1.0\n")
    (cache := lab.folder / "home" / folder / "v1/features.npy").parent.mkdir(parents=True)
    (packages / "memo.py").write_text(caching_at(repr(str(cache))).replace('"0.01"', "sys.rate"))
    lab.write("train.py", "import sys\nsys.rate = '0.01'\nimport memo")
    lab.describe(f"env.venv = '{venv}'\njobs.train.command = 'python train.py {{n}}'")
    lab.labq("run", "-p", "n=1")
    lab.write("train.py", "import sys\nsys.rate = '1e-6'\nimport memo")
    assert_asked_about(lab, cache, *options)


@after_a_change
@pytest.mark.parametrize("user", ["ssh with a drive"], indirect=True)
def test_a_cache_in_a_hosts_copy_of_a_data_set_is_surely_the_runs(bed, user, options):  # noqa: F811
    user.write("coco/labels.txt", "1")
    library = bed.put(bed.shared / "library.sh", library_with("labels.cache"))
    describe_library(user, library, "{data.coco}", "data.coco.path = 'coco'")
    user.labq(*user.run, "-p", "n=1")
    change_rate(user)
    assert "Moved 1 file" in user.labq(*user.run, *options).stderr
    assert rates(user)[-1] == "1e-6"


@pytest.mark.parametrize("user", ["ssh with a drive"], indirect=True)
@pytest.mark.parametrize("cache", ["labels.cache", "processed.pt"])
def test_a_cache_in_data_that_a_target_has(bed, user, cache):  # noqa: F811
    coco = bed.put(bed.shared / cache / "labels.txt", "1").parent
    coco.chmod(0o777)
    library = bed.put(coco / "library.sh", library_with(cache))
    describe_library(user, library, "{data.coco}", f"data.coco.on.lab = '{coco}'")
    user.labq(*user.run, "-p", "n=1")
    change_rate(user)
    assert_asked_about(user, coco / cache, *user.run[1:], *RERUN)


def test_samples_that_are_added_to_a_data_set_during_a_run_hinder_nothing(lab):
    lab.write("set/1.npy", "1")
    command = f"ls {{data.s}} > seen; {GATED} # {{n}}"
    lab.describe(f"data.s.path = 'set'\njobs.train.command = '''{command}'''")
    lab.labq("run", "-p", "n=1", "--detach")
    lab.started(1)
    lab.write("set/2.npy", "2")
    lab.labq("run", "-p", "n=2", "--detach")
    lab.open_gate()
    lab.labq("wait")
    lab.labq("run", *RERUN)
    assert [lab.saved(run, "seen").split() for run in lab.runs()] == [["1.npy", "2.npy"]] * 2


def test_batches_that_arrive_in_a_new_folder_during_a_run_hinder_nothing(lab):
    lab.write("set/a/1.npy", "1")
    job = f"each = '{{data.s}}/*/*.npy'\ncommand = '''cat {{inputs}}; {GATED}'''"
    lab.describe(f"data.s.path = 'set'\n[jobs.train]\n{job}")
    lab.labq("run", "--detach")
    lab.started(1)
    lab.write("set/b/2.npy", "2")
    lab.open_gate()
    lab.labq("wait")
    lab.labq("run", "--rerun", "all")
    assert lab.states() == ["done", "done"]


def test_data_that_was_sent_to_another_host_during_a_run_hinders_nothing(bed):
    alice = bed.alice
    alice.write("set/train.npy", "1")
    alice.describe(f"""
        targets.one = {{ hosts = ["csh"], max_full = 100 }}
        targets.two = {{ hosts = ["noisy"], max_full = 100 }}
        data.s.path = "set"
        jobs.train.command = '''cd {{data.s}}; cat train.npy; {HELD} # {{n}}'''
    """)
    alice.labq("run", "--on", "one", "-p", "n=1", "--detach")
    bed.started(1)
    alice.labq("run", "--on", "two", "-p", "n=2", "--detach")
    bed.open_gate()
    alice.labq("wait")
    said = alice.labq("run", "--on", "two", "-p", "n=1", "--rerun", "all").stderr
    assert "Moved 1 file" not in said and alice.states() == ["done", "done"]


def test_a_report_that_the_job_only_writes_hinders_nothing(lab):
    (lab.folder / "home/reports").mkdir()
    script = "import sys\nfor split in 'val', 'test':\n"
    script += "    open(f'{sys.argv[1]}/{split}_results.json', 'w').write('1')\n"
    lab.write("train.py", script)
    lab.describe("jobs.train.command = 'python3 train.py ~/reports {n}'")
    lab.labq("run", "-p", "n=1")
    lab.write("train.py", script.replace("'1'", "'2'"))
    lab.labq("run", "-p", "n=2")
    assert (lab.folder / "home/reports/val_results.json").read_text() == "2"


@pytest.mark.parametrize("name", ["50.txt", "vocab.txt"])
def test_a_large_folder_that_grows_during_one_run_is_still_an_input(lab, name):
    (scans := lab.folder / "home/scans").mkdir()
    for number in range(50):
        (scans / f"{number}.txt").write_text("1")
    lab.describe(f"jobs.a.command = '''ls ~/scans; {GATED} # {{n}}'''")
    lab.labq("run", "-p", "n=1", "--detach")
    lab.started(1)
    (scans / name).write_text("1")
    lab.open_gate()
    lab.labq("wait")
    if name == "vocab.txt":
        assert name in lab.refusal("run", "-p", "n=2")
        (scans / name).touch()
    lab.labq("run", "-p", "n=2")
    assert "1 with other data" in lab.labq("status").stdout
