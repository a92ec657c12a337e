"""What a run takes from outside the project is part of what its result was made from."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import GATED
from test_contract import user  # noqa: F401
from test_provenance import rows, stale

REPORT = """echo '{"loss": {n}}' > $LABQ_METRICS"""


def versions(lab):
    """The version of each row, in the order of the rows' parameters."""
    return [row[0] for row in sorted(rows(lab), key=lambda row: row[1:])]


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_path_that_the_code_or_a_parameter_spells_out_is_data(lab):
    home = lab.folder / "home"
    for name in ("scans/labels", "sets/a/x", "sets/b/x", "scans/index.cache"):
        put(home / name, "1")
    lab.write("read.sh", "touch ~/scans/labels; date +%N >> ~/log/all; date +%N > ~/log/$LABQ_RUN")
    (home / "log").mkdir()
    lab.describe("jobs.a = { command = 'sh read.sh {set}', grid.set = ['~/sets/a', '~/sets/b'] }")
    lab.labq("run", "-j", "1")
    lab.call("touch", home / "scans/labels")
    put(home / "log/all", "emptied by hand")
    assert stale(lab) == {}

    put(home / "sets/b/y", "one more sample")
    assert stale(lab) == {"a.2.0": "data"}
    put(home / "scans/labels", "2")
    assert stale(lab) == {"a.1.0": "data", "a.2.0": "data"}
    assert "~/scans/labels" in lab.labq("status").stderr
    lab.labq("accept")
    assert stale(lab) == {}
    (home / "scans").rename(home / "unmounted")
    assert stale(lab) == {}


@pytest.mark.parametrize("named", ["{folder}", "$DATA_DIR"])
def test_data_in_a_temporary_folder_counts(lab, named):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        put(labels := Path(folder, "labels.csv"), "1")
        lab.env.update(DATA_DIR=folder)
        lab.labq("run", "--name", "a", "--", f"ls {named.format(folder=folder)}")
        assert stale(lab) == {}
        put(labels, "2")
        assert stale(lab) == {"a.1.0": "data"}
    assert stale(lab) == {}


def test_data_on_a_disk_that_is_named_like_a_cache_counts(lab):
    put(labels := lab.folder / "ssd_cache/corpus/labels", "1")
    lab.labq("run", "--name", "a", "--", "cat", labels)
    put(labels, "22")
    assert list(stale(lab)) == ["a.1.0"]


@pytest.mark.parametrize("name", ["simulate", "pipeline"])
def test_a_program_of_the_users_on_the_path_is_code(lab, name):
    put(program := lab.folder / "home/bin" / name, "#!/bin/sh\necho 1")
    program.chmod(0o755)
    lab.env["PATH"] = f"{program.parent}:{lab.env['PATH']}"
    lab.write("run.sh", f"OMP=1 nice {name}")
    lab.write("other.sh", "echo 1")
    lab.describe(
        f"jobs.a.command = '{name}'\njobs.b.command = 'sh run.sh'\njobs.c.command = 'sh other.sh'"
    )
    lab.labq("run")
    put(program, "#!/bin/sh\necho 22")
    assert list(stale(lab)) == ["a.1.0", "b.1.0"]


def test_a_variable_that_a_helper_function_reads_keeps_runs_apart(lab):
    lab.write("helper.py", "import os\ndef setting(name): return os.environ.get(name)")
    lab.write("train.py", "import helper\nprint(helper.setting('WIDTH'))")
    lab.describe(f"jobs.a.command = '''python3 train.py; {REPORT}'''")
    lab.labq("run", "-p", "n=1")
    lab.env["WIDTH"] = "64"
    lab.labq("run", "-p", "n=2")
    assert versions(lab) == [1, 2]


def test_an_input_beside_outputs_counts_and_a_path_that_the_job_never_reaches_does_not(lab):
    root = lab.folder / "home/study"
    put(root / "labels", "1")
    put(lab.folder / "home/figures/loss.png", "1")
    lab.write("train.sh", 'root="$HOME/study"; cat $root/labels >> $root/log')
    lab.write("draw.sh", "date > ~/figures/loss.png")
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--", "sh train.sh")
    lab.call("sh", "draw.sh")
    put(root / "log", "emptied")
    assert stale(lab) == {}
    put(root / "labels", "2")
    assert set(stale(lab).values()) == {"data"}


def test_an_edit_during_one_run_does_not_make_an_input_an_output(lab):
    for n in range(3):
        put(lab.folder / f"home/sets/{n}.txt", "1")
    put(lab.folder / "home/shared/labels", "1")
    lab.describe(f"jobs.a.command = '''cat ~/sets/{{n}}.txt ~/shared/labels; {GATED}'''")
    lab.labq("run", "-p", "n=0,1,2", "-j", "1", "--detach")
    lab.started(1)
    put(lab.folder / "home/shared/labels", "2")
    lab.open_gate()
    lab.labq("wait")
    put(lab.folder / "home/sets/3.txt", "one more set")
    assert stale(lab) == {"a.1.0": "data"}


def test_a_run_that_is_resumed_with_another_variable_is_kept_apart(lab):
    command = json.dumps("echo $RANK_R; [ {n} = 2 -o $LABQ_ATTEMPT = 2 ]; " + REPORT)
    lab.describe(f"jobs.a = {{ command = {command}, resume = true }}")
    lab.env["RANK_R"] = "8"
    lab.labq("run", "-p", "n=1", code=1)
    lab.env["RANK_R"] = "64"
    lab.labq("run", "-p", "n=1,2")
    assert versions(lab) == [1, 2]


def test_a_file_that_is_too_large_to_read_is_known_by_its_time(lab):
    volume = lab.folder / "home/scans/volume"
    put(volume, "")
    with volume.open("r+b") as file:
        file.truncate(100 << 30)
    lab.labq("run", "--name", "a", "--", "ls ~/scans")
    assert stale(lab) == {}
    with volume.open("r+b") as file:
        file.write(b"x")
    assert stale(lab) == {"a.1.0": "data"}


def test_data_that_a_target_has_already_is_known_by_its_content(bed, user):  # noqa: F811
    labels = bed.put(bed.shared / "scans/labels", "1")
    places = f"on.lab = '{labels.parent}', on.local = '{labels.parent}'"
    user.describe(f"""
        data.scans = {{ {places} }}
        jobs.a.command = '''cat {{data.scans}}/labels; {REPORT}'''
    """)
    user.labq(*user.run, "-p", "n=1")
    labels.touch()
    user.labq(*user.run, "-p", "n=2")
    assert versions(user) == [1, 1] and stale(user) == {}

    labels.write_text("2")
    user.labq(*user.run, "-p", "n=3,4,5,6")
    assert versions(user) == [1, 1, 2, 2, 2, 2]
    (differing,) = user.json("diff", "a.1.0", "a.3.0")["data"]
    assert differing.startswith("{data.scans}")
    assert stale(user) == {"a.1.0": "data", "a.2.0": "data"}


def test_an_image_that_is_replaced_at_its_path_is_another_environment(bed):
    alice, image = bed.alice, bed.shared / "image.tar"
    image.write_bytes(bed.image().read_bytes())
    alice.describe(f"env.container.image = '{image}'\njobs.a.command = 'true'")
    alice.labq("run")
    image.touch()
    assert stale(alice) == {}
    with image.open("ab") as file:
        file.write(bytes(512))
    assert stale(alice) == {"a.1.0": "environment"}


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["src/models", "models"])
def test_the_source_of_an_editable_package_is_code(lab, layout):
    """setuptools puts the first layout on the path, and gives the second a finder."""
    venv, checkout, helpers = (lab.folder / name for name in ("venv", "checkout", "helpers"))
    put(checkout / layout / "__init__.py", "import losses\n")
    put(checkout / "pyproject.toml", "[project]\nname = 'models'\nversion = '1'\n")
    put(helpers / "losses.py", "")
    put(helpers / "plots.py", "")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "-e", checkout], check=True)
    lab.write("train.py", "import models")
    lab.env["PYTHONPATH"] = str(helpers)
    lab.describe(f"env.venv = '{venv}'\njobs.a.command = 'python train.py'")
    lab.labq("run")
    put(helpers / "plots.py", "# The job does not import this.")
    put(checkout / layout / "notes.md", "Nor does it read this.")
    assert stale(lab) == {}

    put(helpers / "losses.py", "WEIGHT = 2")
    put(checkout / layout / "layers.py", "WIDTH = 2")
    assert stale(lab) == {"a.1.0": "code"}
    assert "the package losses, the package models" in lab.labq("status").stderr


def test_a_variable_of_the_shell_keeps_runs_apart_and_is_not_stored(lab):
    lab.write(
        "train.py", "import os\nprint(len(os.getenv('WIDTH', '')), len(os.environ['HF_TOKEN']))"
    )
    lab.describe(f"jobs.a.command = '''python3 train.py; {REPORT}'''")
    for n, variables in enumerate(
        [{}, {"UNREAD": "1", "HF_TOKEN": "new"}, {"WIDTH": "sixty-four"}]
    ):
        lab.env |= {"HF_TOKEN": "old"} | variables
        lab.labq("run", "-p", f"n={n}")
    assert versions(lab) == [1, 1, 2] and stale(lab) == {}
    assert "differ in $WIDTH" in lab.labq("results").stderr
    assert lab.json("diff", "a.1.0", "a.3.0")["environment"] == ["$WIDTH"]
    lab.call("grep", "-r", "sixty-four", ".", code=1)

    assert "accepted 3 finished runs" in lab.labq("accept").stderr
    lab.labq("run", "-p", "n=3")
    assert versions(lab) == [1, 1, 1, 1]
    lab.env["WIDTH"] = "128"
    lab.labq("run", "-p", "n=4")
    assert versions(lab) == [1, 1, 1, 1, 2]


def test_hosts_with_other_releases_of_an_imported_package_are_kept_apart(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2", "noisy"])
    installed = {"lab1": ("1.0+cpu", 1), "lab2": ("1.0+cu121", 2), "noisy": ("2.0", 1)}
    for host, (used, unused) in installed.items():
        site = bed.home(host) / "site-packages"
        for name in (
            "model.py",
            f"model-{used}.dist-info/RECORD",
            f"plots-{unused}.dist-info/RECORD",
        ):
            bed.put(site / name, "")
    alice.write("train.py", "import model")
    alice.describe(f"""
        env.activate = "export PYTHONPATH=$HOME/site-packages"
        jobs.a.command = '''python3 train.py; {REPORT}'''
    """)
    for n, host in enumerate(installed):
        alice.labq("run", "-p", f"n={n}", "--on", f"lab:{host}")
    assert versions(alice) == [1, 1, 2] and stale(alice) == {}
    assert "differ in the version of model" in alice.labq("results").stderr
    alice.labq("accept")
    assert versions(alice) == [1, 1, 1] and stale(alice) == {}


def test_a_run_that_was_resumed_with_new_code_is_not_pooled_with_whole_ones(lab):
    lab.describe(f"jobs.a = {{ command = {json.dumps('sh job.sh; ' + REPORT)}, resume = true }}")
    lab.write("job.sh", "echo old >> trail; false")
    lab.labq("run", "-p", "n=1,2", code=1)
    lab.write("job.sh", "echo new >> trail")
    lab.labq("run", "-p", "n=1,2,3", "--with-code", "new")
    assert versions(lab) == [1, 1, 2] and stale(lab) == {}
    assert lab.json("diff", "a.1.0", "a.3.0")["code"] == ["what they had before they were resumed"]
    lab.labq("accept")
    assert versions(lab) == [1, 1, 1]


@pytest.mark.parametrize(
    ("there", "job"), [("a.csv", "cat data/a.csv"), ("x", "ls data/*.csv || :")]
)
def test_a_file_that_is_added_to_few_during_a_run_is_no_output_of_it(lab, there, job):
    lab.write(".gitignore", "data/")
    lab.write(f"data/{there}", "1")
    lab.labq("run", "--name", "a", "--detach", "--", f"{job}; {GATED}")
    lab.started(1)
    lab.write("data/b.csv", "2")
    lab.open_gate()
    lab.labq("wait")
    assert stale(lab) == {"a.1.0": "data"}
