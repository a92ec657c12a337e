"""Unchanged Ludwig projects, against what the original wrote."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
import yaml
from harness import CHECKOUT, PATIENCE, until

sys.path.insert(0, str(CHECKOUT / "ludwig-compat"))
from ludwig.results import gen_all_param2vals, gen_param_paths

SHAPES = CHECKOUT / "tests/data/Shapes"
EXPECTED = json.loads((CHECKOUT / "tests/data/Shapes.expected.json").read_text())
FIND = """
from ludwig.results import gen_param_paths
from shapes.params import param2default, param2requests
for path, label in gen_param_paths("Shapes", param2requests, param2default, verbose=False, %s):
    print(path.name, repr(label))
"""
BOTH_VERBS = pytest.mark.parametrize("verb", [["ludwig", "--isolated"], ["run"]], ids=" ".join)


@pytest.fixture(autouse=True)
def compat_on_the_path(lab):
    lab.env["PYTHONPATH"] = str(CHECKOUT / "ludwig-compat")


def comparable(text):
    """As a `repr`, which tells 1 from 1.0 and a tuple from a list."""
    values = yaml.load(text, Loader=yaml.FullLoader)
    assert all(type(values.pop(key)) is str for key in ("param_name", "project_path", "save_path"))
    return repr(values)


def assert_as_the_original_wrote(runs, expected):
    names = sorted(set(os.listdir(runs)) - {".gitignore"})
    assert names == [f"param_{n + 1:03}" for n in range(len(expected))]
    for folder, wanted in zip(map(runs.joinpath, names), expected, strict=True):
        *jobs, stored = sorted(folder.iterdir())
        assert comparable(stored.read_text()) == comparable(wanted["param2val.yaml"])
        for index, (job, files) in enumerate(zip(jobs, wanted["replications"], strict=True)):
            assert re.fullmatch(rf"\d{{4}}-\d\d-\d\d-\d\d:\d\d:\d\d_num{index}", job.name)
            paths = [path for path in job.rglob("*") if path.is_file()]
            found = {str(path.relative_to(job)): path.read_bytes().decode() for path in paths}
            assert found.pop("run.json") and found.pop("output.log")
            # Only a run that lasts long enough is sampled.
            found.pop("usage.json", None)
            assert found == files


@BOTH_VERBS
def test_shapes_gives_the_originals_files(lab, verb):
    lab.adopt(SHAPES)
    lab.labq(*verb, "-r", "2")
    assert_as_the_original_wrote(lab.root / "runs", EXPECTED)
    assert sorted(os.listdir(lab.root)) == [".labq", "data", "runs", "shapes"]

    found = lab.call("python3", "-c", FIND % "isolated=True").stdout.splitlines()
    assert len(found) == 12
    assert (
        found[1] == r"param_002 'backwards=False\nlayers=(8,)\nsolver=plain\nstep_size=1e-05\nn=2'"
    )
    for other in (["ludwig", "-i"], ["run"]):
        message = lab.labq(*other, "-r2").stderr
        assert "Nothing to start" in message and "warning" not in message


def test_the_ludwig_command_works_in_python_3_7_and_stores_on_a_drive(lab, old_python):
    lab.adopt(SHAPES)
    drive = lab.folder / "drive"
    drive.mkdir()
    flags = ["--loc", "--first", "-r2", "-mnt", drive, "-e", "data"]
    assert "Settings(step_size=0.25" in lab.call(old_python, "-m", "ludwig", *flags).stdout
    assert_as_the_original_wrote(drive / "Shapes/runs", EXPECTED[:1])
    assert not (lab.root / "runs").exists()

    lab.describe(f"[targets.local]\ndrive = '{drive}'")
    assert lab.call(old_python, "-c", FIND % "require_all_found=False").stdout.count("param_") == 1


def project(lab, body="pass", requests="{'x': [1, 2, 3]}", defaults="{'x': 0}", top=""):
    lab.write(
        "project/params.py", f"{top}\nparam2requests = {requests}\nparam2default = {defaults}"
    )
    imports = "import os, sys, time, pathlib\n" + "import pandas as pd\n" * ("pd." in body)
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    lab.write("project/job.py", f"{imports}def main(p):\n{indented}")


def test_extra_folders_are_shared_as_far_as_they_were_and_overwrite_nothing_of_a_job(lab):
    project(lab, "open(p['project_path'] + '/data/rows', 'a').write('row')", "{'x': [1]}")
    drive = lab.folder / "drive"
    drive.mkdir()
    for name in ("data/rows", "data/a", "data/b", "data/closed/key", "../outside/c"):
        os.utime(lab.write(name, Path(name).name), (9, 9))
    (lab.root / "data/closed").chmod(0o700)
    (lab.root / "data/more").symlink_to("../../outside")
    command = ["sh", "-c", 'umask 002; exec "$@"', "sh", lab.binary, "ludwig", "-l", "-mnt", drive]
    lab.call(*command, "-e", "data")
    (data,) = drive.glob("*/data")
    modes = [(data / name).stat().st_mode & 0o777 for name in ("", "closed")]
    assert modes == [0o775, 0o700] and (data / "more/c").read_text() == "c"

    (lab.root / "data/b").rename(lab.root / "data/a")
    assert "only copy of data/rows, so" in lab.call(*command, "-e", "data").stderr
    assert [(data / name).read_text() for name in ("a", "b", "rows")] == ["b", "b", "rows"]
    kept = data.parent.glob(".labq/data/.replaced/*/data/*")
    assert [path.read_text() for path in kept] == ["rowsrow"]


def stored_values(lab, key="x"):
    files = sorted(lab.root.glob("runs/param_*/param2val.yaml"))
    return [yaml.load(file.read_text(), Loader=yaml.FullLoader)[key] for file in files]


WAIT = """\
pathlib.Path(p['save_path'], 'x').write_text(str(p['x']))
with open(os.environ['MARKS'] + '/began', 'a') as file: print(p['x'], file=file)
while p['x'] == 1 and not os.path.exists(os.environ['MARKS'] + '/gate'): time.sleep(0.02)"""


def test_submissions_at_once_neither_mix_nor_repeat_nor_delete_saves(lab):
    project(lab, WAIT, requests="{'x': eval(os.environ['XS'])}", top="import os")
    clients = []
    for values in ("[1]", "[1]", "[2, 3]"):
        lab.env["XS"] = values
        clients.append(lab.start("ludwig", "-i"))
    # The last one's jobs finish while the first one's saves are still in the project.
    until(lambda: len(lab.marked("began")) == 3 and clients[2].poll() == 0)
    lab.open_gate()
    assert [client.wait(PATIENCE) for client in clients] == [0, 0, 0]
    assert sorted(lab.marked("began")) == ["1", "2", "3"]
    saved = [int(path.read_text()) for path in sorted(lab.root.glob("runs/*/*/saves/x"))]
    assert saved == stored_values(lab) and sorted(saved) == [1, 2, 3]


@BOTH_VERBS
def test_a_job_that_misbehaves_spoils_no_other(lab, verb):
    body = """\
x = p.pop('x')
pathlib.Path(p['save_path'], 'x').write_text(str(x))
p.clear()
os.chdir('/')
if x == 1: sys.exit(0)
if x == 2: os.abort()
if x == 3: raise ValueError('three')"""
    project(lab, body, requests="{'x': [1, 2, 3, 4]}")
    assert "ValueError: three" in lab.labq(*verb, code=1).stderr
    assert lab.states() == ["done", "failed", "failed", "done"]
    assert stored_values(lab) == [1, 4] and lab.saved("ludwig.4.0", "x") == "4"


def test_odd_results_values_and_folders_do_not_break_later_submissions(lab):
    body = "return None if p['x'] == 1 else [pd.Series([0.5], name='loss/train')]"
    project(lab, body, requests="{'x': list(np.arange(1, 3))}", top="import numpy as np")
    lab.write("runs/params_old/notes.txt", "mine")
    assert "int64" in lab.labq("ludwig", "-i").stderr
    assert stored_values(lab) == [1, 2]
    (csv,) = lab.root.glob("runs/param_002/*/*.csv")
    assert csv.read_text() == ",loss/train\n0,0.5\n"

    lab.write("runs/param_001/numbers.png", "no replication")
    assert "starting 2 runs" in lab.labq("ludwig", "-i", "-r", "2").stderr
    found = gen_param_paths("", {"x": [1, 2]}, {"x": 0}, lab.root / "runs")
    assert [label for _, label in found] == ["x=1\nn=2", "x=2\nn=2"]


def test_a_new_default_orphans_no_run_once_it_is_declared(lab):
    project(lab)
    lab.labq("ludwig", "-i")
    project(lab, defaults="{'x': 0, 'y': 0.5}")
    assert "param2earlier = {'y': 0.5}" in lab.labq("ludwig", "-i", "-n").stderr
    project(lab, defaults="{'x': 0, 'y': 0.5}", top="param2earlier = {'y': 0.5}")
    message = lab.labq("ludwig", "-i").stderr
    assert "Nothing to start" in message and "warning" not in message
    assert (
        len(list(gen_param_paths("", {"x": [1, 2, 3]}, {"x": 0, "y": 0.5}, lab.root / "runs"))) == 3
    )


def test_resubmitting_a_large_older_tree_starts_only_what_is_new(lab):
    for x in range(1, 2001):
        lab.write(f"runs/param_{x}/param2val.yaml", f"x: {x}.0\nshape: !!python/tuple [1, 2]\n")
        for name in ("hoff_2019-10-25-00-17-01_num0", "norman_2019-10-26-00-17-01_num0"):
            (lab.root / f"runs/param_{x}" / name).mkdir()
    project(lab, requests="{'x': list(range(1, 2002))}", defaults="{'x': 0, 'shape': (1, 2)}")
    message = lab.labq("ludwig", "-i", "-r", "2").stderr
    assert "starting 2 runs (4,000 done already)" in message and "differ only in type" in message
    assert len(os.listdir(lab.root / "runs/param_2001")) == 3


def test_minimal_clear_and_dry_runs(lab):
    project(lab, top="param2debug = {'x': 9, 'extra': True}")
    assert "0 done, 3 missing" in lab.labq("ludwig", "-i", "-n").stdout
    lab.labq("ludwig", "-i", "-r", "0")
    assert os.listdir(lab.root) == ["project"]
    lab.labq("ludwig", "-im")
    lab.labq("ludwig", "-imx")
    assert [run["params"] for run in lab.runs().values()] == [{"x": 9, "extra": True}] * 2


@pytest.mark.parametrize("how", ["ctrl-c", "-r 0"])
def test_unfinished_jobs_can_be_cancelled(lab, how):
    project(lab, WAIT)
    client = lab.start("ludwig", "-i")
    until(lambda: lab.marked("began") and "running" in client.output.read_text())
    if how == "ctrl-c":
        client.send_signal(signal.SIGINT)
    else:
        lab.labq("ludwig", "-i", "-r", "0")
    assert client.wait(PATIENCE) == (130 if how == "ctrl-c" else 1)
    assert lab.states() == ["cancelled"] * 3


def test_a_params_file_that_raises_shows_its_own_traceback(lab):
    project(lab, top="print('reading')\nraise KeyError('no corpus')")
    message = lab.refusal("run")
    assert 'params.py", line 2' in message and "KeyError: 'no corpus'" in message
    assert "importlib" not in message


@pytest.mark.parametrize(
    ("requests", "defaults", "cause"),
    [
        ("{'x': []}", "{'x': 0}", "at least one"),
        ("{'x': (1, 2)}", "{'x': 0}", "not a list"),
        ("{'x': [[1]]}", "{'x': 0}", "holds a list"),
        ("{'x': [1, 1.0]}", "{'x': 0}", "twice"),
        ("{'y': [1]}", "{'x': 0}", "no default"),
        ("{}", "{'x': [0]}", "is a list"),
        ("{}", "{'x': object()}", "could not give back"),
    ],
)
def test_bad_requests_are_refused(lab, requests, defaults, cause):
    project(lab, requests=requests, defaults=defaults)
    assert cause in lab.refusal("ludwig", "-i")


@pytest.mark.parametrize(
    "flags", ["-i -l", "-i -e data", "-l -mnt nowhere", "-i -src other", "--s"]
)
def test_usage_errors_exit_2(lab, flags):
    project(lab)
    lab.refusal("ludwig", *flags.split())
    assert os.listdir(lab.root) == ["project"]


def test_every_kind_of_value_reaches_the_job_and_is_found_again(lab):
    defaults = """{
        'nan': float('nan'), 'big': 10**30, 'text': 'no', 'lines': 'a\\n\\tb: é', 'set': {1},
        'nested': {'a': (1, [2.0]), 3: None}, 'bytes': b'\\xff', 'day': datetime.date(2020, 1, 2),
        'complex': 1 - 2j, 'function': math.sqrt, 'save_path': 'overwritten'}"""
    body = "print({key: value for key, value in list(p.items())[:-4]})"
    project(lab, body, requests="{}", defaults=defaults, top="import datetime, math")
    scope = {}
    exec((lab.root / "project/params.py").read_text(), scope)
    (expected,) = gen_all_param2vals({}, scope["param2default"])
    assert lab.labq("ludwig", "-i").stdout.splitlines()[0] == repr(expected)

    assert len(list(gen_param_paths("", {}, scope["param2default"], lab.root / "runs"))) == 1
    until(lambda: not lab.json("agent", "status")["submissions"])
    lab.call("rm", "-r", ".labq")
    assert "Nothing to start" in lab.labq("ludwig", "-i").stderr


def test_gen_param_paths_says_what_is_missing_after_the_last_find(lab):
    lab.write("drive/P/runs/param_10/param2val.yaml", "x: 2\ny: b\n")
    lab.write("drive/P/runs/param_9/param2val.yaml", "x: 1.0\ny: b\nsave_path: s\n")
    lab.write("drive/P/runs/param_8/param2val.yaml", "x: !!python/object:gone.Thing {}\n")
    drive, defaults = lab.root / "drive", {"x": 0, "y": "b"}
    found = gen_param_paths(
        "P", {"x": [1, 2, 3]}, defaults, research_data_path=drive, label_params=["y"], label_n=False
    )
    with pytest.warns(UserWarning, match="param_8"):
        assert [next(found)[1], next(found)[1]] == ["x=2\ny=b", "x=1.0\ny=b"]
    with pytest.raises(SystemExit, match="2 folders for the 3"):
        next(found)
    with pytest.raises(FileNotFoundError):
        next(gen_param_paths("Other", {}, defaults, ludwig_data_path=drive))


@pytest.mark.parametrize("flag", ["--isolated", "--local"])
def test_the_advice_on_stale_runs_can_be_followed(lab, flag):
    drive = lab.folder / "drive"
    drive.mkdir()
    ludwig = ["ludwig", flag, "-mnt", drive]
    lab.write("project/params.py", "param2requests = {'x': [1]}\nparam2default = {'x': 0}")
    lab.write("project/job.py", "def main(p): print('old')")
    lab.labq(*ludwig)
    # Python itself keeps its bytecode after an edit of the same size within the same second.
    lab.write("project/job.py", "def main(p): print('newer')")
    advice = re.search(r"made with [^`]*`labq ([^`]*)`", lab.labq(*ludwig).stderr)[1]
    # Only a command that names the drive removes runs from it.
    if flag == "--local":
        assert f"-C {drive}/project" in lab.refusal("rm", "ludwig") and lab.states() == ["done"]
    lab.labq(*advice.split())
    lab.labq(*ludwig)
    assert lab.labq("logs").stdout.startswith("newer\n")
