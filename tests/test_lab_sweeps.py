"""Sweeps on lab machines: spreading, leaving, losing a host, and coming home."""

import os
import subprocess
from collections import Counter

import pytest
from bed import FIVE, HELD
from harness import CHECKOUT, PATIENCE, below, until, until_found


@pytest.fixture(params=["no drive", "drive"])
def lab_of(request, bed):
    """Gives alice a target, once with a shared drive and once without."""
    drive = [f"drive = '{bed.drive}'"] * (request.param == "drive")

    def configure(hosts, *lines):
        bed.alice.target(hosts, *drive, *lines)
        return bed.alice

    configure.has_drive = bool(drive)
    return configure


def sweep(runs, *options, job=HELD):
    return ["run", "--on", "lab", "--name", "a", "-r", str(runs), *options, "--", job]


def test_a_sweep_spreads_finishes_with_the_laptop_off_and_comes_home_whole(bed, lab_of):
    alice = lab_of(FIVE, "slots = 1")
    alice.write("lib/make.sh", "seq $1 400000 > $2/big; ln -s big $2/link; mkdir $2/empty")
    alice.labq(*sweep(10, "--detach", job=f"sh lib/make.sh {{rep}} {{out}}; echo said; {HELD}"))
    assert sorted(host for _, host, _, _ in bed.started(5)) == sorted(FIVE)

    bed.control("stop", "laptop")
    bed.open_gate()
    until(lambda: len(bed.ended()) == 10)
    bed.control("start", "laptop")
    alice.labq("wait")
    assert len(bed.started()) == 10
    for name, run in alice.runs().items():
        assert (run["state"], run["target"], run["attempts"]) == ("done", "lab", 1)
        assert alice.saved(name, "host") == f"{run['host']}\n"
        assert alice.saved(name, "link") == "".join(f"{n}\n" for n in range(run["rep"], 400001))
    assert alice.labq("logs", "a.1.7").stdout == "said\n"
    assert len(list(alice.root.glob("runs/a/param_001/*/saves/empty"))) == 10
    assert "Nothing to start" in alice.labq("run", "--name", "a", "-r", "10", "--", "true").stderr
    copies = [*below(bed.drive, "big"), *(p for h in FIVE for p in below(bed.home(h), "big"))]
    assert copies == []


def test_a_fast_host_does_more(bed, lab_of):
    alice = lab_of(["lab1", "lab2"], "slots = 1")
    alice.labq(*sweep(8, "--detach"))
    bed.started(2)
    bed.open_gate("lab1")
    # With a drive nobody needs to watch.
    client = None if lab_of.has_drive else alice.start("wait")
    until(lambda: len(bed.ended()) == 7)
    bed.open_gate()
    assert client is None or client.wait(PATIENCE) == 0
    alice.labq("wait")
    assert Counter(host for _, host, _, _ in bed.started()) == {"lab1": 7, "lab2": 1}
    assert Counter(run["host"] for run in alice.runs().values()) == {"lab1": 7, "lab2": 1}


def test_a_run_that_resumes_waits_for_the_host_that_has_its_files(bed, lab_of):
    alice = lab_of(["lab1", "lab2"], "slots = 1")
    alice.describe("""
        [jobs.long]
        command = "hostname >> {out}/trail; [ -e $MARKS/gate ]"
        resume = true
    """)
    alice.labq("run", "--on", "lab:lab2", code=1)
    alice.labq("run", "--on", "lab:lab2", "--name", "busy", "--detach", "--", HELD)
    bed.started(1)
    alice.labq("run", "--on", "lab", "--detach")
    # The idle host takes runs in order, so it has passed over the earlier one.
    alice.labq("run", "--on", "lab:lab1", "--name", "later", "--", "true")
    assert alice.states("long") == ["queued"]
    bed.open_gate()
    alice.labq("wait")
    assert alice.saved("long.1.0", "trail").split() == ["lab2", "lab2"]


def test_a_host_that_loses_power_is_unknown_and_then_finishes_its_runs(bed, lab_of):
    alice = lab_of(["lab1", "lab2"], "slots = 1")
    alice.labq(*sweep(6, "--detach"))
    (cut_off,) = [run for run, host, _, _ in bed.started(2) if host == "lab2"]
    assert alice.states(cut_off) == ["running"]
    assert "not gone" in alice.refusal("hosts", "--gone", "lab2")
    bed.control("stop", "lab2")
    bed.open_gate()

    run = alice.runs()[cut_off]
    assert (run["state"], run["last_state"]) == ("unknown", "running") and run["last_heard"]
    status = alice.labq("status")
    assert "running when last heard of" in status.stdout and "cannot reach lab2" in status.stderr
    others = 5 if lab_of.has_drive else 3
    until(lambda: alice.states().count("done") == others)
    assert "Nothing to start" in alice.labq(*sweep(6, "--detach")).stderr

    client = alice.start("wait")
    until(lambda: "cannot reach lab2" in client.output.read_text())
    bed.control("start", "lab2")
    assert client.wait(PATIENCE) == 0
    assert sorted(bed.ended()) == list(alice.runs()) and alice.runs()[cut_off]["attempts"] == 2
    assert len(list(alice.root.glob("runs/a/*/*_num*"))) == 6


def test_a_host_that_hangs_is_unknown_and_the_others_are_not(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2"], "slots = 1")
    alice.labq(*sweep(2, "--detach"))
    bed.started(2)
    # The connection stays open, and nothing answers on it.
    bed.as_root("lab2", "kill", "-STOP", "--", "-1")
    assert {run["host"]: run["state"] for run in alice.runs().values()} == {
        "lab1": "running",
        "lab2": "unknown",
    }


def test_a_late_result_from_a_host_declared_gone_is_kept_aside(bed, lab_of):
    alice = lab_of(["lab1", "lab2"], "slots = 1")
    alice.labq(*sweep(2, "--detach"))
    (late,) = [run for run, host, _, _ in bed.started(2) if host == "lab2"]
    # Cut off from the network, it goes on running.
    bed.as_root("lab2", "pkill", "-STOP", "--parent", "1", "--exact", "sshd")
    bed.as_root("lab2", "pkill", "--uid", "alice", "--exact", "sshd")
    bed.as_root("lab2", "pkill", "-STOP", "--uid", "alice", "--exact", "labq")
    assert "1 run" in alice.labq("hosts", "--gone", "lab2").stderr
    assert alice.states(late) == ["lost"]
    bed.open_gate()
    alice.labq(*sweep(2)[:2], "lab:lab1", *sweep(2)[3:])
    until(lambda: len(bed.ended()) == 3)

    bed.as_root("lab2", "kill", "-CONT", "--", "-1")
    aside = alice.root / f".labq/attempts/{late}_s1_a1/saves/host"
    until(lambda: alice.labq("fetch") and aside.exists())
    assert aside.read_text() == "lab2\n" and alice.saved(late, "host") == "lab1\n"
    assert alice.states() == ["done"] * 2 and len(list(alice.root.glob("runs/a/*/*_num*"))) == 2


def test_a_host_that_comes_back_runs_again_what_was_given_up_there(bed):
    alice = bed.alice
    alice.target(["lab2"])
    alice.write("word", "old")
    job = f"cp word {{out}}; {HELD}; [ $(cat word) = new ] || truncate -s 300M {{out}}/big"
    alice.labq(*sweep(1, "--detach", job=job))
    bed.started(1)
    bed.open_gate()
    until_found(bed.home("lab2"), "runs/a/*/*_num0")
    bed.control("stop", "lab2")
    alice.labq("hosts", "--gone", "lab2")
    bed.control("start", "lab2")
    alice.write("word", "new")
    alice.labq(*sweep(1, job=job))
    alice.labq("fetch")
    assert alice.saved("a.1.0", "word") == "new"
    assert (alice.root / ".labq/attempts/a.1.0_s1_a1/saves/word").read_text() == "old"


def test_a_copy_of_the_project_takes_no_results_unless_it_is_told_to(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.labq(*sweep(1, "--detach"))
    bed.started(1)
    alice.call("cp", "-a", ".", "../copy")
    bed.open_gate()
    until_found(bed.home("lab1"), "runs/a/*/*_num0")
    alice.root = alice.root.with_name("copy")
    alice.labq("fetch")
    assert alice.states() == ["unknown"]
    alice.labq("fetch", "--adopt")
    assert alice.saved("a.1.0", "host") == "lab1\n"


def test_a_followed_run_that_ends_at_once_is_waited_for_until_it_is_home(bed):
    bed.alice.target(["lab1"])
    bed.alice.labq(*sweep(1, job="truncate -s 400M {out}/big"))
    assert len(list(bed.alice.root.glob("runs/a/*/*/saves/big"))) == 1


def test_a_job_gets_the_outputs_that_it_comes_after_from_wherever_they_were_made(bed, lab_of):
    alice = lab_of(["lab1", "lab2"], "slots = 1")
    alice.describe(f"""
        [jobs.here]
        command = "echo laptop > {{out}}/host"
        [jobs.there]
        command = '{HELD}; cat {{after.here}}/*/host >> {{out}}/host'
        after = "here"
        target = "lab"
        reps = 2
        [jobs.join]
        command = "sort {{after.there}}/*/host > {{out}}/all"
        after = "there"
        target = "lab"
    """)
    client = alice.start("run")
    bed.started(2)
    assert "unfinished on" in alice.refusal("run", "join", "-r", "2", "--on", "local")
    bed.open_gate()
    assert client.wait(PATIENCE) == 0
    assert alice.saved("join.1.0", "all") == "lab1\nlab2\nlaptop\nlaptop\n"


def test_a_host_learns_that_runs_it_waits_for_were_given_up_while_it_was_off(bed):
    alice = bed.alice
    alice.target(["lab1"], f"drive = '{bed.drive}'", "cpus = 1")
    alice.describe(f"""
        jobs.hog.command = '{HELD}'
        jobs.first.command = "true"
        jobs.second = {{ command = "true", after = "first" }}
    """)
    alice.labq("run", "hog", "--on", "lab", "--detach")
    bed.started(1)
    for job in ("first", "second"):
        alice.labq("run", job, "--on", "lab", "--detach")
    bed.control("stop", "lab1")
    alice.labq("cancel", "--force", "first")
    alice.labq("status")

    bed.open_gate()
    bed.control("start", "lab1")
    until(lambda: alice.states("second") == ["blocked"])


def test_only_changed_files_are_sent_and_data_comes_along(bed):
    alice = bed.alice
    alice.target(["lab1"], f"work = '{bed.shared}'", "fast = '/dev/shm'")
    for number in range(20):
        alice.write(f"lib/module{number}.py", f"N = {number}")
    alice.write(".gitignore", "data/")
    alice.write("data/words", "words\n")
    job = "pwd; echo {out}; cat data/words lib/module3.py"
    assert "Sent 23 files" in alice.labq(*sweep(1, job=job)).stderr
    assert "Sent" not in alice.labq(*sweep(2, job=job)).stderr
    alice.write("lib/module3.py", "edited")
    assert "Sent 1 file " in alice.labq(*sweep(3, job=job)).stderr
    work, out, *said = alice.labq("logs", "a.1.2").stdout.splitlines()
    assert work.startswith("/dev/shm/labq-alice/") and out.startswith(f"{bed.shared}/labq-alice/")
    assert said == ["words", "edited"]

    (alice.root / "data/words").unlink()
    os.truncate(alice.write("data/large", ""), 41 << 20)
    clients = [alice.start("run", "--on", "lab", "--name", name, "--", "ls data") for name in "bc"]
    assert [client.wait(PATIENCE) for client in clients] == [0, 0]
    assert alice.labq("logs", "b").stdout == "large\n"


def test_an_interrupted_fetch_goes_on_where_it_was(bed):
    alice = bed.alice
    alice.target(["lab1"])
    size = 400 << 20
    alice.labq(*sweep(1, "--detach", job=f"{HELD}; truncate -s {size} {{out}}/big"))
    bed.started(1)
    bed.open_gate()
    (source,) = until_found(bed.home("lab1"), "runs/a/*/*/saves/big")

    client = alice.start("fetch")
    parts = lambda: alice.root.glob(".labq/attempts/*/saves/.labq-part-*")  # noqa: E731
    (part,) = until(lambda: [path for path in parts() if os.path.getsize(path) > 1 << 20])
    bed.control("stop", "laptop")
    client.wait()
    assert part.stat().st_size < size and not (alice.root / "runs/a").exists()
    # Only a transfer that starts again would see this.
    stamp = source.stat()
    with source.open("r+b") as file:
        file.write(b"again")
    os.utime(source, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

    bed.control("start", "laptop")
    alice.labq("fetch")
    (copy,) = alice.root.glob("runs/a/*/*/saves/big")
    assert copy.stat().st_size == size and copy.open("rb").read(5) == bytes(5)


def test_no_run_starts_on_a_disk_that_is_too_full(bed):
    alice = bed.alice
    bed.as_root("lab1", "mount", "-t", "tmpfs", "-o", "size=10m,mode=1777", "none", "/mnt")
    bed.as_root("lab1", "fallocate", "-l", "9300K", "/mnt/filler")
    alice.target(["lab1"], "[targets.lab.host.lab1]", "work = '/mnt'", "max_full = 90")
    assert "over the limit of 90%" in alice.labq(*sweep(1, job="true"), code=1).stderr
    assert alice.states() == ["queued"] and "% full" in alice.json("status")["held_back"][0]
    assert alice.hosts("lab")["lab1"]["state"] == "unhealthy"
    bed.as_root("lab1", "rm", "/mnt/filler")
    alice.labq("wait")


def test_many_runs_finish_together_on_a_drive_without_locks(bed):
    library = bed.shared / "nolocks.so"
    source = CHECKOUT / "tests/data/nolocks.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    for host in ("lab1", "lab2", "inner"):
        bed.put(
            bed.home(host) / ".bashrc", f"export LD_PRELOAD={library} NO_LOCKS_UNDER={bed.drive}"
        )
    alice = bed.alice
    alice.target(["lab1", "lab2", "inner"], f"drive = '{bed.drive}'")
    job = f"! flock {bed.drive}/lock true && echo $LABQ_RUN >> $MARKS/ended"
    alice.labq("run", "--on", "lab", "--name", "a", "-p", "x=1..200", "-j", "8", "--", job)
    assert sorted(bed.ended()) == sorted(alice.runs()) and alice.states() == ["done"] * 200
    assert len(list(alice.root.glob("runs/a/*/*_num0/run.json"))) == 200


def test_a_host_that_does_not_share_the_drive_runs_nothing_twice(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2"], f"drive = '{bed.drive}'")
    bed.as_root("lab2", "mount", "-t", "tmpfs", "-o", "mode=1777", "none", bed.drive)
    bed.open_gate()
    assert "`drive` is mounted" in alice.labq(*sweep(4)).stderr
    assert sorted(bed.ended()) == list(alice.runs())
