"""All that a run wrote is kept, and its links still work, wherever it has to be moved."""

import re
from pathlib import Path

from bed import on_slurm
from harness import below

LINKS = """
    set -e; out=$1
    echo model > "$out/3.ckpt"; ln -s "$out/3.ckpt" "$out/last.ckpt"
    echo model > e.pt; ln -s "$PWD/e.pt" best.pt; ln -s "$(pwd -P)/e.pt" "$out/real.pt"
    ln -sr "$out/3.ckpt" relative.pt; ln -s "$out/last.ckpt" chain.pt
    echo other > "$out/twin.pt"; echo model > twin.pt; ln -s "$PWD/twin.pt" "$out/own-twin.pt"
    mkdir "$out/locked"; ln -s "$out/3.ckpt" "$out/locked/pt"; chmod a-w "$out/locked"
    ln -s "$out/locked" folder; ln -s "$PWD/code.txt" "$out/code"; ln -s /etc/passwd "$out/far"
"""
TO_MODEL = [
    "last.ckpt",
    "best.pt",
    "real.pt",
    "relative.pt",
    "chain.pt",
    "own-twin.pt",
    "folder/pt",
]


def assert_links_work(lab, run):
    assert [lab.saved(run, name) for name in TO_MODEL] == ["model\n"] * len(TO_MODEL)
    assert lab.saved(run, "code") == "code"
    assert lab.outside(Path(lab.runs()[run]["dir"], "saves/far")).readlink() == Path("/etc/passwd")


def describe_links(lab):
    lab.write("links.sh", LINKS)
    lab.write("code.txt", "code")
    lab.describe("""
        jobs.a.command = "sh links.sh {out}"
        [jobs.resumed]
        command = "sh links.sh {out}; false"
        resume = "cp -a {previous_out}/. {out}; ln -s {out}/3.ckpt {out}/new.ckpt"
        retries = 1
    """)


def test_links_work_after_resuming_the_trash_and_a_move_of_the_project(lab):
    (lab.folder / "link").symlink_to(lab.root)
    describe_links(lab)
    lab.labq("-C", lab.folder / "link", "run")
    lab.labq("rm", "a", "resumed")
    lab.labq("restore")
    lab.labq("gc")
    lab.root = lab.root.rename(lab.folder / "moved")
    assert_links_work(lab, "a.1.0")
    assert_links_work(lab, "resumed.1.0")
    assert lab.saved("resumed.1.0", "new.ckpt") == "model\n"


@on_slurm
def test_links_work_after_fetching(bed):
    for user, target in ((bed.alice, "lab"), (bed.bob, "c")):
        user.target(["lab1"], "fast = '/var/tmp'", "[targets.c]", "slurm = 'login'", "poll = '1s'")
        describe_links(user)
        user.labq("run", "--on", target, "--detach")
    for user in (bed.alice, bed.bob):
        user.labq("wait")
        assert_links_work(user, "a.1.0")
        assert_links_work(user, "resumed.1.0")


AWKWARD = """
    set -e
    mkdir -p locked/in hidden; mkfifo pipe locked/pipe
    python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
    for file in model locked/in/model hidden/model src/model "$1/model"; do echo y > $file; done
    mkdir "$1/out"; echo y > "$1/out/model"
    chmod -R a-w locked src "$1"; chmod a-w .
"""
MODELS = ["model", "model.1", "locked/in/model", "hidden/model", "src/model", "out/model"]


def test_awkward_files_cost_a_run_nothing_and_can_be_deleted(bed):
    alice = bed.alice
    alice.target(["lab1"], "fast = '/var/tmp'")
    alice.write("awkward.sh", AWKWARD)
    alice.write("src/code", "")
    command = "command = 'sh awkward.sh {out}', reps = 2"
    alice.describe(f"""
        jobs.here = {{ {command} }}
        jobs.resumes = {{ {command}, resume = true }}
        [jobs.fast]
        command = "sh awkward.sh {{out}}; chmod 0 hidden"
        reps = 2
        target = "lab"
    """)
    alice.labq("run", "-j", "1")
    for run in alice.runs():
        assert [alice.saved(run, name) for name in MODELS] == ["y\n"] * len(MODELS)
    alice.labq("rm", "here", "resumes", "fast")
    alice.labq("gc")
    alice.labq("trash", "--empty")
    assert not below(alice.root, "model")


def test_files_that_do_not_fit_stay_on_the_fast_disk(bed):
    alice = bed.alice
    small = "mkdir /var/tmp/small && mount -t tmpfs -o size=8m,mode=777 none /var/tmp/small"
    bed.as_root("lab1", "sh", "-c", small)
    alice.target(["lab1"], "fast = '/var/tmp'", "work = '/var/tmp/small'")
    command = "head -c 9000000 /dev/zero > model; echo y > ../beside"
    alice.labq("run", "--on", "lab", "--name", "a", "--", command, code=1)
    cause = alice.runs()["a.1.0"]["cause"]
    assert "the disk is full" in cause and "Kerberos" not in cause
    kept = re.search(r"stay in (\S+),", cause)[1]
    alice.labq("run", "--on", "lab", "--name", "b", "--", "true")
    alice.labq("gc", "lab")
    assert alice.call(
        "ssh", "lab1", f"wc -c < {kept}/model; cat {kept}/../beside"
    ).stdout.split() == [
        "9000000",
        "y",
    ]


def test_a_batch_that_gets_no_result_keeps_what_its_first_try_wrote(lab):
    for name in "abcd":
        lab.write(f"inputs/{name}", name)
    lab.describe("""
        jobs.a = { each = "inputs/*", batch = 4, command = "cat {inputs} > joined; false" }
    """)
    lab.labq("run", code=1)
    assert Path(lab.runs()["a.1.0"]["dir"], "first-try/saves/joined").read_text() == "abcd"
