"""What is special about real NFS and Samba. The laptop's project lies on the drive too.

`test_components.py` runs these with `TESTBED_DRIVE` set, under a kernel that has the clients.
"""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from bed import HELD
from harness import PATIENCE, below, until, until_found
from test_environments import make_wheel
from test_metric_files import curves

pytestmark = pytest.mark.bed(HOSTS="lab1")
samba = pytest.mark.samba

LINKING = (
    "mkdir step9 && echo weights > step9/model && ln -s step9/model best && ln -s step9 latest"
    " && ln -s /usr outside"
)


@pytest.fixture
def alice(bed):
    bed.alice.target(["lab1"], f"drive = '{bed.drive}'")
    return bed.alice


@contextlib.contextmanager
def held_open(bed, host, path):
    """A program on that host has the file open, as `tail -f` has."""
    with bed.seen_by(host, path).open() as file:
        file.read()
        yield


def inside(bed, path):
    """A path in alice's project, as the laptop spells it."""
    return bed.folder / "home/alice/project" / path.relative_to(bed.alice.root)


def start_held_run(bed, alice, *flags):
    alice.labq("run", "--name", "a", "--detach", *flags, "--", f"echo first; {HELD}; echo last")
    bed.started(1)


def assert_done_once(bed, alice):
    bed.open_gate()
    alice.labq("wait")
    assert [(run["state"], run["attempts"]) for run in alice.runs().values()] == [("done", 1)]
    assert alice.labq("logs", "a").stdout == "first\nlast\n" and bed.ended() == ["a.1.0"]
    assert not list(alice.root.glob(".labq/attempts/*"))


@pytest.mark.parametrize("reader", ["laptop", "lab1"])
def test_a_run_is_done_though_its_log_on_the_drive_is_open(bed, alice, reader):
    """S02, with the reader on the run's own host and on another."""
    start_held_run(bed, alice, "--on", "lab")
    (log,) = until_found(bed.drive, "output.log")
    with held_open(bed, reader, log):
        assert_done_once(bed, alice)
        assert not below(bed.drive, "output.log") and not below(bed.drive, "*_num0")


@pytest.mark.parametrize("target", ["local", "lab"])
def test_a_run_is_done_though_its_log_in_the_project_is_open(bed, alice, target):
    """S02, for a local run's own log, and for the copy that a download replaces."""
    start_held_run(bed, alice, "--on", target)
    until(lambda: alice.labq("logs", "a").stdout == "first\n")
    (log,) = until_found(alice.root, "output.log")
    with held_open(bed, "laptop", inside(bed, log)):
        assert_done_once(bed, alice)


def test_a_result_with_an_open_file_goes_to_the_trash_and_back_and_is_deleted(bed, alice):
    """S02, for every later move of a run's folder."""
    alice.labq("run", "--name", "a", "--", "mkdir sub; echo kept > sub/model")

    def with_model_open(*args):
        (model,) = below(alice.root, "sub/model")
        with held_open(bed, "laptop", inside(bed, model)):
            alice.labq(*args)
            assert not model.parent.exists()

    with_model_open("rm", "a")
    assert not alice.runs()
    with_model_open("restore")
    assert alice.saved("a.1.0", "sub/model") == "kept\n"
    alice.labq("rm", "a")
    with_model_open("trash", "--empty")
    assert "is empty" in alice.labq("trash").stderr and not below(alice.root, "model")


@pytest.mark.bed(HOSTS="login", SLURM=1, ACCT=0, NFS_OPTIONS="acregmin=60")
def test_files_that_the_login_node_has_looked_at_arrive_whole(bed):
    """Its cache still has their old sizes when the run has ended on a compute node."""
    (alice := bed.alice).cluster()
    files = "{out}/rows {data.shared}/rows"
    command = f"echo first | tee {files}; sync {files}; {HELD}; echo last | tee -a {files}"
    alice.describe(f"data.shared.writable = true\njobs.a.command = '''{command}'''")
    alice.labq("run", "--on", "c", "--detach")
    bed.started(1)
    follower = alice.start("logs", "-f", "a")
    until(lambda: "first" in follower.output.read_text())
    seen = [bed.seen_by("login", path) for path in below(bed.home("login"), "rows")]
    assert [path.read_text() for path in seen] == ["first\n"] * 2
    assert all("rows" in os.listdir(path.parent) for path in seen)
    bed.open_gate()
    assert follower.wait(PATIENCE) == 0
    alice.labq("wait")
    assert alice.saved("a.1.0", "rows") == alice.labq("logs", "a").stdout == "first\nlast\n"
    assert "first\nlast\n" in follower.output.read_text()
    alice.labq("data", "pull", "shared", "--into", "pulled")
    assert (alice.root / "pulled/rows").read_text() == "first\nlast\n"


@contextlib.contextmanager
def held_as_on_windows(bed, path):
    """smbclient opens a file as Windows programs do, so that nobody can rename or delete it."""
    enter = ["nsenter", "-t", bed.first_process("files"), "-m", "chroot"]
    client = ["stdbuf", "-oL", "smbclient", "//127.0.0.1/laptop", "-U", "alice%testbed"]
    command = [*enter, os.environ["TESTBED_UML_TREE"], *client]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as holder:
        # Linux stores a colon as this character.
        name = str(path).replace(":", "\uf022")
        print(f'open "alice/project/{name}"', file=holder.stdin, flush=True)
        assert "fnum" in next(line for line in holder.stdout if "open" in line)
        yield


@samba
def test_a_file_that_windows_holds_costs_no_result(bed, alice):
    """S02, where the open file itself cannot be moved."""
    start_held_run(bed, alice)
    (log,) = until_found(alice.root, "output.log")
    with held_as_on_windows(bed, log.relative_to(alice.root)):
        bed.open_gate()
        alice.labq("wait")
    assert alice.states() == ["done"] and alice.labq("logs", "a").stdout == "first\nlast\n"

    (log,) = below(alice.root / "runs", "output.log")
    with held_as_on_windows(bed, log.relative_to(alice.root)):
        said = alice.labq("rm", "a", code=1).stderr
    assert "another program has" in said and "output.log" in said and "Kerberos" not in said
    assert alice.states() == ["done"] and alice.saved("a.1.0", "host") == "laptop\n"


@samba
def test_a_project_without_links_has_all_that_is_made_of_links(bed, alice):
    """S03: `after`, a linked folder, `each`, an environment, `replay` and `gc`."""
    assert "not supported" in alice.call("ln", "-s", "a", "b", code=1).stderr
    wheels = make_wheel(bed.shared / "wheels", "1.0")
    alice.write("requirements.txt", f"--no-index\n--find-links {wheels}\ntiny\n")
    alice.write(".gitignore", "big/\n")
    alice.write("big/one.txt", "1\n")
    alice.describe("""
        [jobs.first]
        command = "cat big/one.txt > seen; python -c 'import tiny; print(tiny.VERSION)' >> seen"
        link = ["big"]
        env.requirements = "requirements.txt"
        [jobs.batch]
        command = "cat {inputs_dir}/* > all"
        each = "big/*.txt"
        [jobs.second]
        command = "cat {after.first}/*/seen {after.batch}/*/all | tee all"
        after = ["first", "batch"]
    """)
    alice.labq("run")
    assert alice.saved("second.1.0", "all") == "1\n1.0\n1\n"
    assert alice.labq("replay", "second").stdout == "1\n1.0\n1\n"

    local_dir = alice.folder / ".local/state/labq/projects"
    assert below(local_dir, "tiny.py")
    alice.labq("gc", "--all", "local")
    assert not below(local_dir, "tiny.py")


@samba
@pytest.mark.parametrize("where", ["local", "drive", "host's own disk"])
def test_links_that_a_run_makes_become_copies_on_a_drive_without_links(bed, alice, where):
    """S03, for a result that is collected onto the drive, or downloaded to it."""
    if where == "host's own disk":
        alice.target(["lab1"])
    alice.describe(f"""
        jobs.first.command = "{LINKING}"
        [jobs.second]
        command = "cd {{after.first}}/*; cat best latest/model > {{out}}/read; test -d outside/bin"
        after = "first"
    """)
    alice.labq("run", "--on", "local" if where == "local" else "lab")
    assert (
        alice.saved("first.1.0", "best") == alice.saved("first.1.0", "latest/model") == "weights\n"
    )
    assert alice.saved("first.1.0", "outside").split()[-1] == "/usr"
    assert alice.saved("second.1.0", "read") == "weights\nweights\n"


@samba
def test_data_with_links_is_sent_to_a_drive_without_links_once(bed, alice):
    """S03, for a data set."""
    blob = bed.put(alice.folder / "set/blobs/1", "weights\n")
    (blob.parent / "named").symlink_to("1")
    (blob.parent / "again").symlink_to("../blobs/named")
    alice.describe("""
        data.set.path = "~/set"
        jobs.a.command = "cat {data.set}/blobs/named {data.set}/blobs/again > read"
    """)
    alice.labq("run", "--on", "lab")
    (sent,) = below(bed.drive, "blobs/again")
    before = sent.stat()
    alice.labq("run", "--on", "lab", "-r", "2")
    assert (sent.stat().st_ino, sent.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)
    assert alice.saved("a.1.1", "read") == "weights\nweights\n"


@pytest.mark.bed(HOSTS="lab1 lab2")
def test_hosts_that_finish_together_both_publish_into_a_new_configuration(bed, alice):
    """The loser of the race for that folder has just been told that there is none."""
    alice.target(["lab1", "lab2"], f"drive = '{bed.drive}'", "slots = 1")
    meet = (
        "touch $MARKS/{x}-{rep}; until [ -e $MARKS/{x}-0 -a -e $MARKS/{x}-1 ]; do sleep 0.01; done"
    )
    alice.describe(f"[jobs.a]\ncommand = '{meet}'\ngrid.x = [1, 2, 3, 4, 5]\nreps = 2")
    alice.labq("run", "--on", "lab")
    assert [run["attempts"] for run in alice.runs().values()] == [1] * 10


@samba
def test_names_that_differ_only_in_case_are_both_kept(bed, alice):
    alice.labq("run", "--name", "a", "--", "mkdir d; for n in A a d/B d/b; do echo $n > $n; done")
    saves = alice.outside(Path(alice.runs()["a.1.0"]["dir"])) / "saves"
    texts = [path.read_text() for path in below(saves, "*") if path.is_file()]
    assert sorted(texts) == ["A\n", "a\n", "d/B\n", "d/b\n"]


@pytest.mark.parametrize(("mode", "steps"), [("w", [0, 1]), ("a", [1])])
def test_a_table_that_came_with_the_code_is_written_anew_or_added_to(alice, mode, steps):
    rows = "1,0.5\n" if mode == "a" else "step,loss\n0,1\n1,0.5\n"
    alice.write("metrics.csv", "step,loss\n0,1\n")
    alice.write("a.py", f"open('metrics.csv', '{mode}').write({rows!r})")
    alice.labq("run", "--name", "a", "--in-place", "--", "python3 a.py")
    assert list(curves(alice)["loss"]) == steps
