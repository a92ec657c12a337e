"""Ludwig's remote mode."""

import json

import pytest
from harness import PATIENCE, until
from test_ludwig import EXPECTED, SHAPES, assert_as_the_original_wrote

# Each worker of pytest would build its own venv otherwise.
with_ludwig = pytest.mark.xdist_group("ludwig")

JOB = """
    import os, pathlib, socket, time

    def main(p):
        from on_the_drive import MARKS
        with open(f"{MARKS}/started", "a") as file:
            cards = os.environ["CUDA_VISIBLE_DEVICES"] or "-"
            print(p["x"], socket.gethostname(), "%s", cards, file=file)
        while not os.path.exists(f"{MARKS}/gate"):
            time.sleep(0.1)
"""


def ludwig(user, *flags, **options):
    return user.labq("ludwig", "-mnt", user.bed.drive, *flags, **options)


def on_drive(user, *args, **options):
    return user.labq("-C", user.bed.drive / user.root.name, *args, **options)


def states(user):
    runs = json.loads(on_drive(user, "status", "--json").stdout)["runs"]
    return {run["params"]["x"]: run["state"] for run in runs}


def request(user, values, version="first"):
    user.write(
        "project/params.py", f"param2requests = {{'x': {values}}}\nparam2default = {{'x': 0}}"
    )
    user.write("project/job.py", JOB % version)


@pytest.fixture
def workers(bed):
    """A lab with one account, described by a file on its drive."""
    lab = """
        [targets.ludwig]
        hosts = ["alice@lab1", "alice@lab2", "alice@noisy"]
        groups = { old = ["lab2", "noisy"] }
        max_full = 100
        slots = 1
    """
    bed.put(bed.drive / "labq.toml", lab)
    bed.put(bed.drive / "project/on_the_drive.py", f"MARKS = '{bed.marks}'")
    # As a Samba share is mounted: whoever makes a file, all may write to it.
    (bed.drive / "project").chmod(0o777)
    bed.umask = "0"
    for host in ("lab1", "lab2", "noisy"):
        bed.put(bed.home(host) / ".bashrc", "umask 0")


@with_ludwig
def test_shapes_runs_under_bare_ludwig_on_two_workers(bed):
    alice, python = bed.alice, bed.python_with_ludwig()
    alice.adopt(SHAPES)
    alice.target(["lab1", "lab2"], f"drive = '{bed.drive}'", f"python = '{python}'", "slots = 1")
    alice.call(python.with_name("ludwig"), "-r", "2", "-e", "data/")
    lines = alice.call(python.with_name("ludwig-status")).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["lab1", "lab2"] and "GPU 0" in lines[0]
    bed.control("stop", "laptop")
    until(lambda: len(list(bed.drive.glob("Shapes/runs/*/*_num*"))) == 24)

    assert_as_the_original_wrote(bed.drive / "Shapes/runs", EXPECTED)
    records = [json.loads(path.read_text()) for path in bed.drive.glob("Shapes/runs/*/*/run.json")]
    assert {(record["host"], len(record["gpus"])) for record in records} == {
        ("lab1", 1),
        ("lab2", 1),
    }
    outputs = [(bed.drive / f"stdout/{host}.out").read_text() for host in ("lab1", "lab2")]
    assert sum(output.count("Settings(") for output in outputs) == 24
    bed.control("start", "laptop")
    assert "Nothing to start" in alice.call(python.with_name("ludwig"), "-r", "2").stderr


@with_ludwig
def test_shapes_under_labq_run_brings_its_data_where_there_is_no_drive(bed):
    alice = bed.alice
    alice.adopt(SHAPES)
    alice.target(["lab1", "lab2"], f"python = '{bed.python_with_ludwig()}'")
    alice.labq("run", "--on", "lab", "-r", "2", "-p", "layers=(8,)", "-p", "backwards=False")
    assert_as_the_original_wrote(alice.root / "runs", EXPECTED[:3])


def test_resubmitting_replaces_only_this_persons_outdated_jobs(bed, workers):
    alice, bob = bed.alice, bed.bob
    request(bob, [9])
    ludwig(bob, "-w", "lab1")
    request(alice, [1, 2, 3])
    assert "3 missing" in ludwig(alice, "-n").stdout and len(bed.started(1)) == 1
    ludwig(alice, "-g", "old")
    assert {(host, cards) for _, host, _, cards in bed.started(3)[1:]} == {
        ("lab2", "0"),
        ("noisy", "-"),
    }

    request(alice, [1, 3])
    ludwig(alice, "-g", "old")
    assert sorted(x for x, _, _, _ in bed.started(4)) == ["1", "2", "3", "9"]
    assert states(alice) == {9: "unknown", 1: "running", 2: "cancelled", 3: "running"}

    request(alice, [1], "second")
    ludwig(alice, "-g", "old")
    assert bed.started(5)[4][::2] == ("1", "second")
    assert "only bob" in on_drive(alice, "cancel", "ludwig.1", "--force", code=1).stderr
    ludwig(alice, "-r", "0")
    assert states(bob) == {9: "running", 1: "cancelled", 2: "cancelled", 3: "cancelled"}
    assert "no host or group" in alice.refusal("ludwig", "-mnt", bed.drive, "-w", "lab3")


def test_a_drive_that_the_workers_do_not_share_is_refused(bed):
    alice = bed.alice
    request(alice, [1])
    alice.target(["lab1"], "drive = '/tmp'")
    assert "not the folder that this machine writes to" in ludwig(alice, code=1).stderr
    assert states(alice) == {}


def test_clearing_goes_through_the_trash_and_a_new_key_needs_its_flag(bed, workers):
    alice = bed.alice
    request(alice, [1, 2])
    bed.open_gate()
    known = bed.put(bed.folder / "ssh/known_hosts", "")
    assert "host key is not known" in ludwig(alice, code=1).stderr
    ludwig(alice, "-s")
    assert len(known.read_text().splitlines()) >= 3
    on_drive(alice, "wait")

    request(alice, [1])
    ludwig(alice, "-x")
    on_drive(alice, "wait")
    assert states(alice) == {1: "done"} and len(bed.started()) == 3
    assert len(json.loads(on_drive(alice, "trash", "--json").stdout)["runs"]) == 2


@pytest.mark.parametrize("late", ["the result", "the journal too"])
def test_what_the_drive_shows_late_is_waited_for_and_not_run_again(bed, workers, late):
    alice, project = bed.alice, bed.drive / "project"
    request(alice, [1])
    ludwig(alice)
    bed.started(1)
    until(lambda: states(alice) == {1: "running"})
    # The laptop goes on seeing these folders as they are now, as through an NFS cache.
    frozen = [project / "runs"] + [project / ".labq/ledger/000001"] * (late != "the result")
    for number, folder in enumerate(frozen):
        freeze = "install -dm 777 $0; cp -a $0 $1; mount --bind $1 $0"
        bed.as_root("laptop", "sh", "-c", freeze, folder, f"/tmp/{number}")
    bed.open_gate()
    until(lambda: list(project.glob("runs/*/*_num0")))

    until(lambda: states(alice) == {1: "done" if late == "the result" else "running"})
    assert "Nothing to start" in ludwig(alice).stderr
    client = alice.start("-C", project, "wait")
    until(lambda: "Nothing to start" in ludwig(alice).stderr)
    assert client.poll() is None
    bed.as_root("laptop", "umount", "--lazy", *frozen)
    assert client.wait(PATIENCE) == 0 and len(bed.started()) == 1


def test_the_status_of_a_worker_has_its_last_failure_until_that_is_put_right(bed, workers):
    alice = bed.alice
    request(alice, [1, 2])
    alice.write("project/job.py", "def main(p):\n    raise ValueError(f'bad x {p[\"x\"]}')")
    ludwig(alice, "-w", "lab1")
    alice.labq("wait", code=1)
    # Anybody sees it, from any folder.
    status = bed.bob.labq("ludwig-status", "-mnt", bed.drive)
    lab1, lab2, _ = status.stdout.splitlines()
    assert "2 failed, last ludwig.2.0 of project" in lab1 and "ValueError: bad x 2" in lab1
    assert "failed" not in lab2 and f"-C {bed.drive}/project logs ludwig.2.0" in status.stderr

    alice.write("project/job.py", "def main(p): pass")
    ludwig(alice, "-w", "lab2")
    alice.labq("wait")
    assert "failed" not in alice.labq("ludwig-status", "-mnt", bed.drive).stdout


def test_what_is_put_on_the_drive_is_no_code(bed, workers):
    alice = bed.alice
    request(alice, [1])
    alice.describe("[snapshot]\nmax_size = '100K'")
    job = """
        def main(p):
            for path in (p["project_path"] + "/data/a", "data/a", p["project_path"] + "/corpus/b"):
                assert len(open(path).read()) == 200_000
    """
    alice.write("project/job.py", job)
    alice.write("data/a", "a" * 200_000)
    alice.write("assets/corpus/b", "b" * 200_000)
    assert "over the limit" in ludwig(alice, code=2).stderr
    extras = ["-e", "data/", "assets/corpus", "project"]
    assert "1 missing" in ludwig(alice, "-n", *extras).stdout
    ludwig(alice, "-w", "lab1", *extras)
    # The flag is needed only once.
    assert "warning" not in ludwig(alice, "-w", "lab1", "-r", "2").stderr
    alice.labq("wait")
    assert alice.states() == ["done"] * 2
    stored = [path.name for path in bed.home("lab1").glob("**/snapshots/*/**/*")]
    assert "job.py" in stored and not {"a", "b"} & set(stored)


def test_the_runs_on_the_drive_are_seen_from_the_project(bed, workers):
    alice = bed.alice
    request(alice, [1, 2])
    alice.write("project/job.py", "def main(p): print('here')")
    ludwig(alice, "--isolated")
    request(alice, [1, 2])
    ludwig(alice, "-g", "old")
    bed.started(2)
    status = alice.json("status")
    assert [run["state"] for run in status["runs"]] == ["done"] * 2
    assert [run["state"] for run in status["on_drive"]["runs"]] == ["running"] * 2
    assert "2 running" in alice.labq("status").stdout
    logs = alice.labq("logs", "ludwig.1.0")
    assert logs.stdout.startswith("here\n") and f"-C {bed.drive}/project" in logs.stderr

    alice.labq("cancel", "ludwig.1.0")
    assert states(alice) == {1: "cancelled", 2: "running"}
    assert "Nothing to cancel" not in alice.labq("cancel", "--all").stderr
    assert states(alice) == {1: "cancelled", 2: "cancelled"}
    assert "did not finish well" in alice.labq("wait", code=1).stderr
