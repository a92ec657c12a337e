"""What users stored with a release opens, whole, in every later one. What a later one stored is
refused by name, and left as it is."""

import json
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from bed import on_slurm
from harness import CHECKOUT, GATED, RELEASES, is_alive, until
from record_release import FOLDER, UNFINISHED

TOO_NEW = "is in format 2, and this labq reads up to 1"


def test_a_project_in_format_1_opens_and_goes_on(lab):
    lab.call("tar", "xzf", CHECKOUT / "tests/data/format-1.tar.gz", "--no-same-owner", "-C", "..")
    runs = lab.runs()
    assert {name: (run["state"], run["host"], run["stale"]) for name, run in runs.items()} == {
        "first.1.0": ("done", "lab1", None),
        "here.1.0": ("done", "laptop", None),
        "here.3.0": ("failed", "laptop", None),
        "there.1.0": ("done", "lab1", None),
    }
    assert runs["here.1.0"]["params"] == {"shape": [8, 4.5], "x": 1}
    assert lab.saved("there.1.0", "said") == "far\n"

    lab.labq("restore")
    assert lab.saved("here.2.0", "said") == "x=2\n"
    assert [run["id"] for run in lab.json("run", "--dry-run", "here")["start"]] == ["here.3.0"]
    lab.labq("replay", "here.1.0", "--into", lab.folder / "again")
    assert (lab.folder / "again/code/project/said").read_text() == "x=1\n"
    lab.labq("run", "here", "-p", "x=1", "-r", "2")
    assert lab.states("here.1") == ["done", "done"]


def restore(bed, release):
    """Gives the hosts their recorded files, under the recorded paths."""
    subprocess.run(["tar", "xzpf", release / "machines.tar.gz", "-C", bed.folder], check=True)
    home = FOLDER / "home/alice"
    for host in ("laptop", "lab1", "lab2", "login", "n1", "n2"):
        bed.as_root(host, "mount", "--rbind", "--mkdir", bed.folder, FOLDER)
    for host in ("lab1", "lab2", "login"):
        bed.put(bed.home(host) / ".bashrc", f"export HOME={home}\n")
    # The archive has no binaries, so the workers are today's too.
    for folder in bed.home("login").glob(".local/state/labq/projects/*/*/*/.labq/bin/*"):
        shutil.copy(bed.folder / "labq", folder)
    alice, wrap = bed.alice, bed.alice.wrap
    alice.wrap = lambda command: wrap(["env", "-C", home / "project", f"HOME={home}", *command])
    alice.outside = lambda path: alice.folder / path.relative_to(home)
    return alice


@on_slurm
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_sweeps_that_an_earlier_release_began_are_finished_on_every_target(bed, release):
    alice = restore(bed, release)
    (copy,) = alice.folder.glob("labq-alice/cache-laptop/*/data/words/a")
    (environment,) = alice.root.glob(".labq/envs/*/pyvenv.cfg")
    before = {name: run["state"] for name, run in alice.runs("long", "built").items()}
    assert before == {"built.1.0": "done", "long.1.0": "failed"}
    assert [Path(path).name for path in alice.json("status")["bad_inputs"]] == ["b"]
    assert "tapped-lab" in alice.labq("trash").stdout

    # Nothing is submitted here, so the queue files, journals, claims and steps must say it all.
    bed.open_gate()
    alice.labq("wait", code=None)
    runs = alice.runs(*UNFINISHED)
    # Slurm has lost the job that held one.
    assert {name for name, run in runs.items() if run["state"] != "done"} == {"queued.1.1"}
    alice.labq("run", *UNFINISHED, "long")
    assert sorted(bed.ended()) == sorted(f"{job}.1.{rep}" for job in UNFINISHED for rep in (1, 2))
    attempts = [run["attempts"] for run in alice.runs(*UNFINISHED).values()]
    assert attempts == [1, 2, 1] * len(UNFINISHED)
    assert alice.saved("long.1.0", "trail") == "1\n2\n"
    assert {alice.saved(f"{job}.1.2", "read") for job in UNFINISHED} == {"word"}

    alice.labq("run", "built", "-r", "2")
    assert Path(alice.saved("built.1.1", "prefix").strip()).name == environment.parent.name
    assert not (bed.marks / "setups").exists()
    # It deletes only what it knows for a copy of labq's.
    alice.labq("gc")
    assert not copy.exists()
    assert alice.json("why", "here.1.0")["runs"][0]["usage"]
    assert "files on local ended" in alice.labq("notify").stdout


def make_newer(path, keep=()):
    """As a later format may be: nothing but these fields is as it was."""
    old = json.loads(path.read_text())
    path.write_text(json.dumps({"format": 2, "novel": True, **{key: old[key] for key in keep}}))
    return path.read_text()


def in_one_line(text):
    return " ".join(text.split())


def test_a_newer_ledger_is_refused_and_its_queue_file_is_kept(lab):
    lab.labq("run", "-r", "2", "-j", "1", "--detach", "--", GATED)
    lab.started(1)
    lab.kill_everything()
    (lab.root / ".labq/format").write_text("2\n")
    (entry,) = Path(lab.env["LABQ_HOME"]).glob("hosts/*/queue/*")
    # Long enough ago for that of a ledger that is missing to be deleted.
    entry.write_text(json.dumps({**json.loads(entry.read_text()), "at": "2020-01-01T00:00:00Z"}))
    for command in (["status"], ["run", "--", "true"], ["gc"], ["cancel", "--all"]):
        message = in_one_line(lab.refusal(*command))
        assert f".labq {TOO_NEW}" in message and "upgrade labq" in message
    (held,) = lab.json("agent", "status")["submissions"]
    assert TOO_NEW in held["held_back"] and entry.exists() and len(lab.started()) == 1


def test_a_newer_queue_file_holds_back_its_own_runs_only(lab):
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--detach", "--", GATED)
    lab.started(1)
    lab.kill_everything()
    (entry,) = Path(lab.env["LABQ_HOME"]).glob("hosts/*/queue/*")
    (pinned,) = entry.parent.parent.glob("bin/*")
    later = pinned.rename(pinned.with_name("later"))
    os.utime(later, (0, 0))
    entry.write_text(entry.read_text().replace(pinned.name, later.name))
    written = make_newer(entry, keep=("tree", "number", "binary"))

    for message in (lab.labq("wait", code=1).stderr, lab.labq("status").stderr):
        assert f"{entry.name} {TOO_NEW}; upgrade labq" in in_one_line(message)
    lab.labq("run", "--name", "b", "--", "true")
    assert entry.read_text() == written and later.exists() and len(lab.started()) == 1


def test_newer_records_are_named_and_still_count_as_results(lab):
    lab.labq("run", "--name", "a", "--", "true")
    (record,) = lab.root.glob("runs/a/*/*/run.json")
    record.with_name("usage.json").write_text('{"format": 2, "history": "novel"}')
    assert f"usage.json {TOO_NEW}; upgrade labq" in in_one_line(lab.labq("why", "a").stderr)

    # As when a colleague with a later labq hands over `runs/`.
    lab.kill_everything()
    shutil.rmtree(lab.root / ".labq")
    lab.describe("jobs.a.command = 'true'")
    record.write_text(json.dumps({**json.loads(record.read_text()), "format": 2}))
    assert f"run.json {TOO_NEW}" in in_one_line(lab.refusal("replay", "a.1.0"))
    written = make_newer(record)
    again = lab.labq("run").stderr
    assert "Nothing to start" in again and f"run.json {TOO_NEW}" in in_one_line(again)
    assert f"run.json {TOO_NEW}" in in_one_line(lab.labq("gc", code=None).stderr)
    assert record.read_text() == written


def test_recovery_does_not_write_over_a_newer_record(lab):
    lab.labq("run", "--detach", "--", GATED)
    lab.started(1)
    lab.kill_everything()
    (record,) = lab.root.glob(".labq/attempts/*/run.json")
    written = json.dumps({**json.loads(record.read_text()), "format": 2})
    record.write_text(written)
    (run,) = lab.runs().values()
    assert f"run.json {TOO_NEW}" in run["cause"] and record.read_text() == written


def test_a_newer_cache_is_neither_used_nor_emptied(lab):
    lab.write("words/a", "word")
    lab.describe(f"""
        targets.local = {{ max_full = 100, fast = "{lab.marks}" }}
        data.words = {{ path = "words", stage = true }}
        jobs.a.command = "echo {{data.words}} > from"
    """)
    lab.labq("run")
    (marker,) = lab.marks.glob("*/cache-*/format")
    assert marker.read_text() == "1\n" and lab.saved("a.1.0", "from").startswith(str(lab.marks))
    marker.write_text("2\n")
    assert f"{TOO_NEW}; upgrade labq" in in_one_line(lab.labq("run", "-r", "2").stderr)
    assert lab.saved("a.1.1", "from").startswith(str(lab.root))
    assert TOO_NEW in in_one_line(lab.labq("gc", code=None).stderr)
    assert list(marker.parent.glob("*/data/words/a"))


def test_nothing_is_sent_into_a_newer_tree_on_a_host(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.labq("run", "--on", "lab", "--", "true")
    (marker,) = bed.home("lab1").glob(".local/state/labq/projects/*/*/*/.labq/format")
    marker.write_text("2\n")
    before = sorted(marker.parent.glob("snapshots/**/*"))
    alice.write("new", "code")
    message = in_one_line(alice.labq("run", "--on", "lab", "--", "ls", code=1).stderr)
    assert TOO_NEW in message and "lab1" in message and "upgrade labq" in message
    assert sorted(marker.parent.glob("snapshots/**/*")) == before


def recorded(release, kind):
    messages = map(json.loads, (release / "messages.jsonl").read_text().splitlines())
    return [body for its_kind, body in messages if its_kind == kind]


def agent_socket(lab):
    lab.labq("run", "--", "true")
    (path,) = Path(lab.env["LABQ_RUNTIME_DIR"]).glob("*.sock")
    return path


def test_the_agent_answers_clients_of_earlier_and_later_releases(lab):
    path, pid = agent_socket(lab), lab.agent_pid()
    requests = [request for release in RELEASES for request in recorded(release, "request")]
    for request in [*requests, {"protocol": 2, "novel": True}]:
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            client.sendall(json.dumps(request).encode() + b"\n")
            report = json.loads(client.makefile().readline())
        assert (report["protocol"], report["pid"]) == (1, pid)
    assert Path(lab.json("agent", "status")["log"]).read_text().count("cannot understand") == 1


def test_a_client_understands_earlier_agents_and_names_a_later_one(lab):
    path = agent_socket(lab)
    lab.labq("agent", "stop")
    report = {}

    def answer():
        while True:
            try:
                client, _ = door.accept()
            except OSError:
                return
            with client:
                if client.makefile().readline():
                    client.sendall(json.dumps(report).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as door:
        door.bind(str(path))
        door.listen()
        threading.Thread(target=answer, daemon=True).start()
        for release in RELEASES:
            (report,) = recorded(release, "report")
            status = lab.json("agent", "status")
            assert status["pid"] == report["pid"]
            assert len(status["submissions"]) == len(report["submissions"]) > 0

        agent = subprocess.Popen(["sleep", "300"], env=lab.env)
        report = {"protocol": 2, "version": "9.0.0", "pid": agent.pid, "submissions": "novel"}
        for command in (["agent", "status"], ["run", "--name", "b", "--", "true"]):
            message = in_one_line(lab.refusal(*command))
            assert "labq 9.0.0 and speaks protocol 2" in message and "agent stop" in message
        lab.labq("agent", "stop")
        until(lambda: not is_alive(agent.pid))
        agent.wait()
        door.shutdown(socket.SHUT_RDWR)


def test_the_relay_speaks_the_released_protocols_and_names_a_later_one(lab):
    for protocol in "45":
        lab.labq("relay", "--speaks", protocol)
    # A client shows the first line only.
    assert "not 999" in lab.refusal("relay", "--speaks", "999").splitlines()[0]
