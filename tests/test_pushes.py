"""A host gets exactly this machine's data, and no push harms a run or what a run wrote."""

import fcntl
import os
import signal
from pathlib import Path

import pytest
from bed import HELD, on_slurm
from harness import below, until


def twin(user, name, text):
    """Writes a file whose time says nothing."""
    os.utime(user.write(name, text), (9, 9))


def on_host(bed, host, pattern):
    return sorted((bed.home(host) / ".local/state/labq/projects").glob(f"*/*/*/{pattern}"))


def contents(paths):
    return sorted(path.read_text() for path in paths)


def got(user, run):
    return user.saved(run, "got").split()


def swap(user, first, second):
    user.call("sh", "-c", f"mv {first} ../held && mv {second} {first} && mv ../held {second}")


@on_slurm
def test_files_of_equal_size_and_time_are_told_apart_wherever_they_go(bed):
    alice = bed.alice
    drive = ["[targets.drive]", "hosts = ['lab2']", f"drive = '{bed.drive}'", "fast = '/var/tmp'"]
    alice.target(["lab1"], *drive, "[targets.c]", "slurm = 'login'", "poll = '1s'")
    bed.as_root("lab2", "mount", "--bind", "/dev/null", "/usr/bin/rsync")
    alice.write(".gitignore", "data\n")
    alice.describe("""
        data.set = { path = "set", stage = true }
        data.one.path = "one"
        [jobs.a]
        each = "inputs/a/*"
        command = '''
        for f in data/a/x {data.set}/a/x {data.one} {inputs}; do head -c1 $f; done > {out}/got
        : {n}'''
    """)
    # Large enough for rsync.
    for folder in ("data", "set", "inputs"):
        twin(alice, f"{folder}/a/x", "A" * (1 << 20))
        twin(alice, f"{folder}/b/x", "B" * (1 << 20))
    twin(alice, "one", "A")
    twin(alice, "../other", "B")
    targets = ["lab", "drive", "c"]
    for n, target in enumerate(targets, 1):
        alice.labq("run", "--on", target, "-p", f"n={n}")
    for folder in ("data", "set", "inputs"):
        swap(alice, f"{folder}/a", f"{folder}/b")
    swap(alice, "one", "../other")
    assert {row["state"] for row in alice.json("data", "ls", "--on", "lab")["data"]} == {"differs"}
    for n, target in enumerate(targets, 4):
        assert "moved to" not in alice.labq("run", "--on", target, "-p", f"n={n}").stderr
    assert [alice.saved(run, "got") for run in alice.runs()] == ["AAAA"] * 3 + ["BBBB"] * 3


def test_unchanged_data_is_read_on_neither_side_and_touched_data_is_not_sent(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.describe("data.set.path = 'set'")
    here = alice.write("set/x", "content")
    alice.labq("data", "push")
    (there,) = on_host(bed, "lab1", "set/x")
    alice.call("touch", "set/x")
    os.utime(there)
    assert alice.json("data", "push")["data"][0]["files"] == 0

    # Opening either would now have to wait for this lease to be broken, which is announced.
    opened = []
    before = signal.signal(signal.SIGIO, lambda *_: opened.append(True))
    with here.open() as ours, there.open() as theirs:
        for file in (ours, theirs):
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        alice.labq("data", "push")
        assert alice.json("data", "ls", "--on", "lab")["data"][0]["state"] == "same"
    signal.signal(signal.SIGIO, before)
    assert not opened


def test_a_staged_copy_follows_swapped_folders_and_is_made_again_when_it_was_changed(lab):
    lab.describe(f"""
        targets.local = {{ max_full = 100, fast = "{lab.marks}" }}
        data.set = {{ path = "set", stage = true }}
        jobs.a.command = "cat {{data.set}}/a/x > {{out}}/got"
    """)
    twin(lab, "set/a/x", "A")
    twin(lab, "set/b/x", "B")
    lab.labq("run")
    swap(lab, "set/a", "set/b")
    lab.labq("run", "-r", "2")
    for copy in lab.marks.glob("*/cache-*/*/data/set/a/x"):
        copy.chmod(0o600)
        copy.write_text("C")
        os.utime(copy, (9, 9))
    lab.labq("run", "-r", "3")
    assert [lab.saved(run, "got") for run in lab.runs()] == ["A", "B", "B"]


@pytest.mark.parametrize(
    "kind", ["hosts", "drive", pytest.param("cluster", marks=on_slurm)], ids=str
)
def test_no_command_changes_the_data_of_unfinished_runs(bed, kind):
    alice = bed.alice
    if kind == "cluster":
        alice.cluster(name="lab")
    else:
        alice.target(["lab1", "lab2"], *([f"drive = '{bed.drive}'"] if kind == "drive" else []))
    # On a drive, one host could change the data of another's runs.
    first, second = ("lab:lab1", "lab:lab2") if kind == "drive" else ("lab", "lab")
    alice.write(".gitignore", "data\n")
    for name in ("set/x", "data/y", "other/z"):
        alice.write(name, "old")
    description = f"""
        data.set.path = "set"
        data.other.path = "other"
        jobs.a.command = '''{HELD}; cat {{data.set}}/* data/* > {{out}}/got; : {{n}}'''
        jobs.b.command = "cat {{data.other}}/z > {{out}}/got"
    """
    alice.describe(description)
    alice.labq("run", "a", "--on", first, "-p", "n=1", "--detach")
    bed.started(1)

    again = ["run", "a", "-p", "n=2", "--detach", "--on"]
    alice.write("set/x", "new")
    message = " ".join(alice.refusal(*again, second).split())
    assert "1 unfinished run of a" in message and "labq wait" in message
    assert "labq cancel a" in message
    assert "unfinished run" in alice.refusal("data", "push", "--on", second)
    assert "unfinished run" in alice.refusal("data", "verify", "--repair", "--on", second)
    # What counts is the content.
    alice.write("set/x", "old")
    alice.labq("data", "push", "--on", second)

    alice.write("data/more", "new")
    assert "data/more" in alice.refusal(*again, first)
    alice.call("mv", "data/y", "../y")
    assert "data/y" in alice.refusal(*again, first)
    alice.call("sh", "-c", "mv ../y data; rm data/more")
    alice.describe(description + "data.set.on.lab = '/usr/share/doc'")
    assert "other data at set" in " ".join(alice.refusal(*again, first).split())
    alice.describe(description)

    alice.labq("data", "push", "other", "--on", second)
    alice.write("other/z", "new")
    alice.labq("run", "b", "--on", second, "--detach")
    alice.labq("gc", "--all", "lab")
    bed.open_gate()
    alice.labq("wait")
    alice.write("set/x", "new")
    alice.labq("run", "a", "-p", "n=2", "--on", second)
    saved = [alice.saved(run, "got") for run in ("a.1.0", "b.1.0", "a.2.0")]
    assert saved == ["oldold", "new", "newold"]


def test_new_batches_are_sent_beside_unfinished_ones(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write(".gitignore", "data\n")
    alice.write("pool/genome", "g")
    jobs = {"linked": "data/*.in", "plain": "inputs/*.in", "set": "{data.pool}/reads/*.in"}
    folders = ["data", "inputs", "pool/reads"]
    command = f"{HELD}; cat {{inputs}} > {{out}}/got"
    tables = (
        f"[jobs.{job}]\neach = '{each}'\ncommand = '''{command}'''\n" for job, each in jobs.items()
    )
    alice.describe("data.pool.path = 'pool'\n" + "".join(tables))
    for number in "12":
        for folder in folders:
            alice.write(f"{folder}/{number}.in", number)
        alice.labq("run", "--on", "lab", "--detach")
    for folder in folders:
        alice.write(f"{folder}/3.in", "3")
    for name, text in [*((f"{folder}/1.in", "1") for folder in folders), ("pool/genome", "g")]:
        alice.write(name, "x")
        assert Path(name).name in alice.refusal("run", "--on", "lab", "--detach")
        alice.write(name, text)
    bed.open_gate()
    alice.labq("run", "--on", "lab")
    assert [alice.saved(run, "got") for run in alice.runs()] == list("123" * 3)


def test_what_runs_wrote_survives_every_push(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write(".gitignore", "data\n")
    for name in ("data/rows", "data/gone", "set/rows", "set/plain"):
        alice.write(name, "head\n")
    alice.describe(f"""
        data.set.path = "set"
        jobs.a.command = "echo {{n}} | tee -a data/rows data/gone {{data.set}}/rows > data/own{{n}}"
        jobs.b.command = '''echo {{n}} >> data/rows; {HELD}'''
    """)
    alice.labq("run", "a", "--on", "lab", "-p", "n=1")
    alice.labq("gc", "--all")
    alice.call("rm", "-r", "data/gone", ".labq/sent")
    alice.write("data/own1", "2\n")
    assert "moved to" in alice.labq("run", "a", "--on", "lab", "-p", "n=2").stderr
    aside = ".labq/data/.replaced"
    assert contents(on_host(bed, "lab1", f"{aside}/*/*")) == ["1\n"] + ["head\n1\n"] * 3

    # Without its receipts, the host takes nothing for labq's own.
    (receipts,) = on_host(bed, "lab1", ".labq/receipts.json")
    receipts.unlink()
    alice.labq("data", "verify", "--repair")
    assert "head\n2\n" in contents(on_host(bed, "lab1", f"{aside}/set/rows*"))

    # A second sweep may join one that is still writing.
    for n in (1, 2):
        alice.labq("run", "b", "--on", "lab", "-p", f"n={n}", "--detach")
        until(lambda: f"{n}\n" in contents(on_host(bed, "lab1", "data/rows"))[0])  # noqa: B023
        bed.started(1)
    assert contents(on_host(bed, "lab1", "data/rows")) == ["head\n1\n2\n"]
    assert contents(on_host(bed, "lab1", "data/own2")) == ["2\n"]


def test_a_pull_sees_a_change_of_equal_size_and_time_and_no_push_undoes_it(bed):
    alice = bed.alice
    alice.target(["lab1"])
    twin(alice, "models/best", "A")
    alice.describe("""
        data.models = { path = "models", writable = true }
        jobs.a.command = "cd {data.models}; printf B > best; touch -d @9 best"
    """)
    alice.labq("run", "--on", "lab")
    alice.labq("data", "pull", "models")
    assert (alice.root / "models/best").read_text() == "B"
    alice.describe("data.models.path = 'models'")
    alice.labq("gc", "--all")
    alice.write("models/best", "C")
    alice.labq("data", "push")
    assert contents(on_host(bed, "lab1", ".labq/data/.replaced/models/best")) == ["B"]


def test_links_out_of_a_linked_folder_are_followed_and_an_unmounted_disk_deletes_nothing(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write(".gitignore", "data\n")
    for name in ("data/a", "../disk/b", "../file", "data/mount/c"):
        alice.write(name, "text")
    alice.call("sh", "-c", "ln -s ~/disk data/more; ln -s ../../file data/f; ln -s a data/near")
    alice.describe("jobs.a.command = 'find -L data/ -type f | sort > {out}/got; : {n}'")
    everything = ["data/a", "data/f", "data/more/b", "data/mount/c", "data/near"]
    alice.labq("run", "-p", "n=1")
    alice.labq("run", "--on", "lab", "-p", "n=2")
    assert got(alice, "a.1.0") == got(alice, "a.2.0") == everything

    alice.call("sh", "-c", "mv data ../away; mkdir data; touch data/.gitkeep")
    assert "keeps its copy" in alice.labq("run", "--on", "lab", "-p", "n=3").stderr
    assert len(on_host(bed, "lab1", "data/*/[bc]")) == 2
    alice.call("sh", "-c", "rm -r data; mv ../away data; rm -r ../disk data/mount/c")
    alice.labq("run", "--on", "lab", "-p", "n=4")
    assert got(alice, "a.4.0") == ["data/a", "data/f", "data/near"]
    assert len(on_host(bed, "lab1", ".labq/data/.replaced/data/*/[bc]")) == 2


def test_a_host_with_other_files_at_the_same_path_gets_no_runs(bed):
    alice = bed.alice
    alice.target(["lab1"])
    twin(alice, "../x/a", "mine")
    own = bed.put(bed.home("lab1") / "x/a", "else")
    os.utime(own, (9, 9))
    alice.describe("data.x.path = '~/x'\njobs.a.command = 'cat {data.x}/* > {out}/got'")
    assert "on.lab" in alice.labq("run", "--on", "lab", code=1).stderr
    own.write_text("mine")
    extra = bed.put(own.with_name("b"), "more")
    assert "has its own" in alice.labq("run", "--on", "lab", code=1).stderr
    extra.unlink()
    alice.labq("run", "--on", "lab")
    assert alice.saved("a.1.0", "got") == "mine" and not on_host(bed, "lab1", ".labq/data/x")


def test_a_waiting_run_fails_if_its_data_loses_files_on_the_host(bed):
    alice = bed.alice
    alice.target(["lab1"])
    for name in "ab":
        alice.write(f"scans/{name}", name)
    alice.describe(f"""
        data.scans.path = "scans"
        jobs.first.command = '''{HELD}'''
        jobs.a = {{ command = "cat {{data.scans}}/*", after = "first" }}
    """)
    alice.labq("run", "--on", "lab", "--detach")
    bed.started(1)
    (sent,) = below(bed.home("lab1"), "scans/b")
    sent.unlink()
    bed.open_gate()
    alice.labq("wait", code=1)
    assert "has lost b" in alice.runs()["a.1.0"]["cause"]
    alice.labq("run", "--on", "lab")
    assert alice.labq("logs", "a").stdout == "ab"


def test_a_run_may_delete_writable_data_that_lies_in_a_linked_folder(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write(".gitignore", "data/\n")
    alice.write("data/raw.txt", "raw")
    alice.describe("""
        data.models = { path = "data/models", writable = true }
        jobs.train.command = "echo old > {data.models}/last.pt"
        jobs.tidy.command = "cat data/raw.txt && rm {data.models}/last.pt"
        jobs.later = { command = "cat data/raw.txt", after = "tidy" }
    """)
    alice.labq("run", "train", "--on", "lab")
    alice.labq("data", "pull", "models")
    alice.labq("run", "tidy", "later", "--on", "lab")
    assert alice.labq("logs", "later").stdout == "raw"
