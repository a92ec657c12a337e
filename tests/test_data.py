"""Data sets on other machines: sending, checking, fetching, manifests, and reclaiming space."""

import json
import os
from pathlib import Path

import pytest
from bed import HELD, on_slurm
from harness import below, until

TRAIN = """
    import json, sys
    listed = json.load(open(sys.argv[1] + "/dataset.json"))["training"]
    json.dump({path: open(path).read() for path in listed}, open(sys.argv[2] + "/read", "w"))
"""

SCANS = """
    [data.scans]
    path = "data/scans"
    rewrite = ["dataset.json"]
    [jobs.train]
    command = "python3 train.py {data.scans} {out}"
"""


def make_scans(user):
    folder = user.bed.folder / "home/alice/project/data/scans"
    names = ["a.nii", "deep/é b.nii"]
    for name in names:
        user.write(f"data/scans/{name}", f"scan {name}")
    manifest = json.dumps({"training": [f"{folder}/{name}" for name in names]})
    user.write("train.py", TRAIN)
    user.describe(SCANS)
    return user.write("data/scans/dataset.json", manifest)


def put_bytes(user, name, content):
    path = user.write(name, "")
    path.write_bytes(content)
    return path


def rows(user, *args, code=0):
    return json.loads(user.labq("data", *args, "--json", code=code).stdout)["data"]


def there(bed, host, name):
    """A data set's path on a host, as seen from outside."""
    row = next(row for row in rows(bed.alice, "ls", name) if row["host"] == host)
    path, inside = Path(row["path"]), bed.folder / "home/alice"
    return bed.home(host) / path.relative_to(inside) if path.is_relative_to(inside) else path


def without_rsync(bed, host):
    bed.as_root(host, "mount", "--bind", "/dev/null", "/usr/bin/rsync")


@on_slurm
def test_a_manifest_of_absolute_paths_trains_on_a_lab_machine_and_on_slurm(bed):
    alice = bed.alice
    manifest = make_scans(alice)
    original = manifest.read_bytes()
    alice.target(["lab1"], "[targets.c]", "slurm = 'login'", "poll = '1s'")
    for reps, (target, host) in enumerate([("lab", "lab1"), ("c", "login")]):
        alice.labq("run", "--on", target, "-r", str(reps + 1))
        read = json.loads(alice.saved(f"train.1.{reps}", "read"))
        assert list(read.values()) == ["scan a.nii", "scan deep/é b.nii"]
        assert all(f"/projects/{host}/" in path for path in read)
        assert [(row["files"], row["bytes"]) for row in rows(alice, "push", "--on", target)] == [
            (0, 0)
        ]
        assert [row["state"] for row in rows(alice, "verify", "--on", target)] == ["same"]
    assert manifest.read_bytes() == original
    manifest.unlink()
    alice.labq("data", "pull", "scans", "--on", "lab")
    assert manifest.read_bytes() == original


@pytest.mark.parametrize("has_rsync", [True, False])
def test_a_push_that_is_killed_resumes_and_verify_finds_one_flipped_byte(bed, has_rsync):
    alice, size = bed.alice, 48 << 20
    alice.target(["lab1"])
    alice.describe("data.big.path = 'big'")
    content = os.urandom(size)
    put_bytes(alice, "big/-one file", content)
    folder = there(bed, "lab1", "big")
    # A slow line, so that there is a half-way.
    slow = bed.put(
        bed.shared / "slow.py",
        """
import os, socket, sys, threading, time
line = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def back():
    while piece := line.recv(65536):
        os.write(1, piece)
threading.Thread(target=back, daemon=True).start()
sent = 0
while piece := os.read(0, 65536):
    line.sendall(piece)
    sent += len(piece)
    while sent > 24 << 20 and os.path.exists(sys.argv[3]):
        time.sleep(0.05)
""",
    )
    bed.put(bed.marks / "stall", "")
    config = alice.folder / ".ssh/config"
    config.write_text(
        f"Host lab1\n ProxyCommand python3 {slow} %h %p {bed.marks}/stall\n{config.read_text()}"
    )
    bed.restart("laptop")
    if not has_rsync:
        without_rsync(bed, "lab1")

    push = alice.start("data", "push")
    arrived = lambda: {p.name: p.stat().st_size for p in below(folder, "*") if p.is_file()}  # noqa: E731
    until(lambda: sum(arrived().values()) > 16 << 20)
    (part,) = arrived()
    assert part.startswith(".-one file" if has_rsync else ".labq-part-")
    bed.restart("laptop")
    push.wait()
    (bed.marks / "stall").unlink()
    until(lambda: not has_rsync or (folder / ".labq-part-rsync/-one file").exists())

    (row,) = rows(alice, "push")
    assert 0 < row["bytes"] < size - (15 << 20)
    assert os.listdir(folder) == ["-one file"] and (folder / "-one file").read_bytes() == content
    assert rows(alice, "push")[0]["bytes"] == 0

    copy = folder / "-one file"
    stat = copy.stat()
    copy.write_bytes(content[:999] + bytes([content[999] ^ 1]) + content[1000:])
    os.utime(copy, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert rows(alice, "ls", "--on", "lab")[0]["state"] == "differs"
    assert rows(alice, "verify", code=1)[0]["different"] == ["-one file"]
    alice.labq("data", "verify", "--repair")
    assert copy.read_bytes() == content


def test_data_reaches_hosts_with_odd_shells_and_follows_changes(bed):
    alice, hosts = bed.alice, ["noisy", "csh", "inner"]
    alice.target(hosts)
    alice.describe("data.x.path = '../my data'\ndata.one.path = 'one.h5'")
    content = os.urandom(2 << 20)
    for name in ("../my data/a", "../my data/gone", "../elsewhere/b", "one.h5"):
        put_bytes(alice, name, content)
    (alice.folder / "my data/linked").symlink_to("../elsewhere")
    alice.labq("data", "push")
    (alice.folder / "my data/gone").unlink()
    bed.put(there(bed, "csh", "x") / "written by a run", "")
    alice.labq("data", "push")
    for host in hosts:
        assert (there(bed, host, "x") / "linked/b").read_bytes() == content
        assert there(bed, host, "one").read_bytes() == content
    assert sorted(os.listdir(there(bed, "csh", "x"))) == ["a", "linked", "written by a run"]
    assert {row["state"] for row in rows(alice, "verify")} == {"same"}


def test_hosts_with_a_drive_get_one_copy_and_one_setup(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2"], f"drive = '{bed.drive}'", "slots = 1")
    make_scans(alice)
    alice.write(".gitignore", "data/")
    alice.describe(f"""{SCANS}
    [data.shared]
    writable = true
    [jobs.held]
    setup = "hostname >> {{data.shared}}/setups"
    command = '''cat data/scans/a.nii {{data.shared}}/setups > {{out}}/got; {HELD}'''
    reps = 2
    """)
    said = alice.labq("run", "--on", "lab", "--detach").stderr
    assert {host for _, host, *_ in bed.started(2)} == {"lab1", "lab2"}
    bed.open_gate()
    alice.labq("wait")
    assert said.count("Running the setup") == 1
    assert alice.saved("held.1.0", "got") == alice.saved("held.1.1", "got")
    assert len(below(bed.drive, "a.nii")) == 1
    assert not [path for host in ("lab1", "lab2") for path in below(bed.home(host), "a.nii")]


def test_data_that_is_there_already_is_read_through_rewritten_copies(bed):
    alice = bed.alice
    alice.target(["lab1"])
    manifest = make_scans(alice)
    own = bed.home("lab1") / "scans"
    bed.put(own / "a.nii", "theirs")
    bed.put(own / "deep/é b.nii", "theirs")
    bed.put(own / "dataset.json", manifest.read_text())
    listed = json.loads(manifest.read_text())["training"][0]
    alice.write(".gitignore", "data/")
    alice.write("splits/train.txt", listed + "\r\n")
    alice.write("data/val.csv", f"path,label\n{listed},1\n")
    alice.describe("""
        [data.scans]
        path = "data/scans"
        on.lab = "~/scans"
        rewrite = ["dataset.json", "splits/train.txt", "data/val.csv"]
        [jobs.train]
        command = '''python3 train.py {data.scans} {out}
        cat splits/* data/val.csv data/scans/a.nii > {out}/all'''
        reps = 2
    """)
    alice.labq("run", "--on", "lab", "-j", "1")
    moved = bed.folder / "home/alice/scans/a.nii"
    for run, row in alice.runs().items():
        assert set(json.loads(alice.saved(run, "read")).values()) == {"theirs"}
        assert alice.saved(run, "all") == f"{moved}\r\npath,label\n{moved},1\ntheirs"
        assert sorted(os.listdir(alice.outside(Path(row["dir"])) / "saves")) == ["all", "read"]
    assert (own / "dataset.json").read_text() == manifest.read_text()
    assert rows(alice, "verify", code=1)[0]["different"] == ["a.nii", "deep/é b.nii"]

    # The link to it must not lead a later push into the user's own folder.
    alice.describe(SCANS)
    alice.labq("data", "push")
    assert (own / "a.nii").read_text() == "theirs"
    assert (there(bed, "lab1", "scans") / "a.nii").read_text() == "scan a.nii"

    alice.describe(SCANS.replace("rewrite", "on.lab = '/no/such'\nrewrite"))
    assert "it has no /no/such" in alice.labq("run", "--on", "lab", "-r", "3", code=1).stderr


def test_writable_data_lasts_and_comes_home_only_when_asked(bed):
    alice = bed.alice
    alice.target(["lab1"])
    seed = alice.write("models/log", "seed\n")
    os.utime(seed, (1, 1))
    alice.describe("""
        data.models = { path = "models", writable = true }
        jobs.a.command = "echo {rep} >> {data.models}/log; touch {data.models}/{rep}"
    """)
    alice.labq("run", "--on", "lab")
    alice.labq("run", "--on", "lab", "-r", "2")
    alice.labq("gc", "--all")
    assert os.listdir(alice.root / "models") == ["log"]
    alice.write("models/1", "mine, and newer")
    os.utime(alice.root / "models/1", (2**31, 2**31))
    assert "kept your 1" in alice.labq("data", "pull", "models").stderr
    assert seed.read_text() == "seed\n0\n1\n" and (alice.root / "models/0").exists()
    assert (alice.root / "models/1").read_text() == "mine, and newer"
    assert [path.read_text() for path in alice.root.glob(".labq/trash/data/*/log")] == ["seed\n"]


def test_no_push_overwrites_what_runs_have_written(bed):
    alice = bed.alice
    alice.target(["lab1"])
    os.utime(alice.write("data/models/ck", "old"), (1, 1))
    alice.write("data/input", "")
    text = """
        data.all.path = "data"
        data.models = { path = "data/models", writable = true }
        jobs.a.command = "ls {data.all}; echo trained > {data.models}/ck"
    """
    alice.describe(text)
    alice.labq("run", "--on", "lab")
    checkpoint = there(bed, "lab1", "models") / "ck"
    alice.labq("data", "verify", "--repair")
    alice.labq("gc", "--all")
    alice.labq("data", "push")
    assert checkpoint.read_text() == "trained\n"
    alice.call("mv", "data/models", "..")
    alice.labq("data", "push")
    alice.call("mv", "../models", "data")
    assert checkpoint.read_text() == "trained\n"

    alice.describe('data.models.path = "data/models"')
    assert "was moved to" in alice.labq("data", "push").stderr
    kept = below(bed.home("lab1"), ".replaced/models/ck")
    assert checkpoint.read_text() == "old" and [path.read_text() for path in kept] == ["trained\n"]


def test_nothing_is_written_through_a_link_to_a_targets_own_data(bed):
    alice = bed.alice
    alice.target(["lab1"])
    own = bed.put(bed.home("lab1") / "own/scans/a", "theirs")
    alice.write("data/scans/a", "mine")
    alice.write(".gitignore", "data/")
    command = 'jobs.a.command = "cat data/scans/a > {out}/got"'
    alice.describe(f"""
        data.all = {{ path = "data", on.lab = "~/own" }}
        data.scans = {{ path = "data/scans", stage = true }}
        {command}
    """)
    alice.labq("run", "--on", "lab")
    alice.labq("gc", "--all")
    alice.describe(command)
    alice.labq("run", "--on", "lab", "-r", "2")
    assert [alice.saved(run, "got") for run in alice.runs()] == ["theirs", "mine"]
    assert own.read_text() == "theirs"


def test_a_push_follows_renamed_folders_and_changes_within_a_second(bed):
    alice = bed.alice
    alice.target(["lab1"], "fast = '/var/tmp'")
    alice.describe("""
        data.s = { path = "s", stage = true }
        jobs.a.command = "cd {data.s}; grep -r . | sort > {out}/got; ls >> {out}/got"
    """)
    for name in ("dog/1", "b/1", "same"):
        os.utime(alice.write(f"s/{name}", "1"), (9, 9))
    alice.labq("run", "--on", "lab")
    alice.call("sh", "-c", "cd s; mv dog wolf; rm -r b; echo 3 > b")
    os.utime(alice.write("s/same", "2"), (9, 9))
    assert "Deleted 2 files" in alice.labq("run", "--on", "lab", "-r", "2").stderr
    assert alice.saved("a.1.1", "got").split() == ["b:3", "same:2", "wolf/1:1", "b", "same", "wolf"]


def test_a_folder_of_the_same_path_on_a_host_is_not_trusted_blindly(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2"])
    alice.write("../x/a", "new")
    alice.call("ssh", "lab1", "mkdir x")
    bed.put(bed.home("lab2") / "x/a", "older")
    alice.describe("data.x.path = '~/x'\njobs.a.command = 'cat {data.x}/a'")
    said = alice.labq("run", "--on", "lab").stderr
    assert "lab2 has its own" in said and "lab1 has its own" not in said
    assert (there(bed, "lab1", "x") / "a").read_text() == "new"


def test_gc_takes_only_what_can_be_had_again(bed):
    alice = bed.alice
    alice.target(["lab1"], "[targets.twin]", "hosts = ['lab1']")
    make_scans(alice)
    alice.describe(f"{SCANS}\n[jobs.held]\ncommand = '''{HELD}'''")
    alice.labq("run", "train", "--on", "lab")
    alice.labq("run", "held", "--on", "lab", "--detach")
    bed.started(1)
    usage = lambda *args: {u["kind"]: u for u in alice.json(*args, "lab")["machines"][0]["usage"]}  # noqa: E731
    assert not any(kind["spare"] for kind in usage("gc", "--all").values())
    assert "removed nothing" in alice.labq("gc", "--all", "twin").stdout
    bed.open_gate()
    alice.labq("wait")

    copy = there(bed, "lab1", "scans")
    (alice.root / "data/scans/a.nii").unlink()
    before = usage("du")
    assert before["code"]["spare"] == before["code"]["bytes"] > 0 == before["data"]["spare"]
    assert usage("gc", "--dry-run") == before == usage("gc")
    assert usage("du")["code"]["bytes"] == 0
    assert usage("gc", "--all")["data"]["spare"] == len("scan deep/é b.nii".encode())
    assert (copy / "a.nii").exists() and not (copy / "deep/é b.nii").exists()

    alice.write("data/scans/a.nii", "back")
    alice.labq("run", "train", "--on", "lab", "-r", "2")
    assert alice.states() == ["done"] * 3


def test_gc_here_keeps_the_code_of_every_run_that_is_left(lab):
    for version in "12":
        lab.write("say.sh", f"echo {version}")
        lab.labq("run", "--name", f"v{version}", "--", "sh", "say.sh")
    lab.labq("rm", "v1")
    assert "removed nothing" in lab.labq("gc").stdout
    lab.labq("trash", "--empty")
    assert "of code" in lab.labq("gc").stdout
    assert lab.labq("replay", "v2.1.0", "--into", "../again").stdout == "2\n"
    assert "results" in lab.labq("du").stdout


def test_a_manifest_that_cannot_follow_its_data_is_pointed_out(lab):
    lab.write("scans/list.txt", "/old/disk/scans/a\n")
    lab.write("scans/a", "found")
    text = """
        jobs.a.command = "xargs cat < {data.scans}/list.txt > {out}/got"
        [data.scans]
        path = "scans"
        rewrite = "list.txt"
    """
    lab.describe(text.replace('"list.txt"', '"lost.txt"'))
    assert "neither in it nor in the project" in lab.refusal("run")
    lab.describe(text)
    assert "name that folder in `origin`" in lab.labq("run", code=1).stderr
    lab.describe(text + "origin = '/old/disk/scans'")
    lab.labq("run")
    assert lab.saved("a.1.0", "got") == "found"
    assert (lab.root / "scans/list.txt").read_text() == "/old/disk/scans/a\n"
