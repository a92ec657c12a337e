"""Records what a build of labq stores and sends, as fixtures for all later ones. Needs root.

    python tests/record_release.py PATH/TO/labq tests/data/releases/COMMIT

`machines.tar.gz`  alice's files on all hosts, which lost power in the middle of five sweeps
`messages.jsonl`   one message of each shape that clients, agent, supervisor and relay exchanged
`leases.json`      the names that were taken while one user held two cards and another waited
"""

import json
import shutil
import socket
import struct
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

from bed import HELD, UIDS, Bed
from harness import until

# Stored paths are absolute, so the tests mount their own bed here.
FOLDER = Path("/tmp/labq-recorded")
DRIVE = FOLDER / "shared/drive"
HOMES = [*(f"hosts/{host}/home/alice" for host in ("laptop", "lab1", "lab2")), "home/alice"]
UNFINISHED = {"here": "local", "dealt": "lab", "claimed": "drive", "queued": "c"}
SWEPT = f"cat {{data.words}}/a > {{out}}/read; if [ {{rep}} != 0 ]; then {HELD}; else sleep 3; fi"
PROJECT = f"""
    targets.local = {{ max_full = 100, fast = "~" }}
    targets.lab = {{ hosts = ["lab1"], max_full = 100, slots = 1, fast = "~" }}
    targets.drive = {{ hosts = ["lab2"], max_full = 100, slots = 1, drive = "{DRIVE}" }}
    targets.c = {{ slurm = "login", poll = "1s", slots = 1 }}
    data.words = {{ path = "words", stage = true }}

    [jobs.long]
    command = "echo $LABQ_ATTEMPT >> {{out}}/trail; [ -e $MARKS/gate ]"
    resume = true
    [jobs.built]
    command = "printenv VIRTUAL_ENV > {{out}}/prefix; cat {{data.words}}/a"
    setup = "echo once >> $MARKS/setups"
    env.requirements = "requirements.txt"
    [jobs.files]
    command = "! grep -q bad {{inputs}}"
    each = "{{data.words}}/*"
    batch = 3
"""
PROJECT += "".join(
    f"    [jobs.{job}]\n    command = '{SWEPT}'\n    target = '{target}'\n    reps = 3\n"
    for job, target in UNFINISHED.items()
)

# Stands where labq has put its binary, and copies what goes in and out of that.
TAP = """#!/usr/bin/python3
import os, socket, subprocess, sys, threading
real, log = sys.argv[0] + ".real", f"%s/{sys.argv[1]}.{os.getpid()}"
if sys.argv[1:] == ["relay"]:
    os.execvp("sh", ["sh", "-c", f"tee {log}.in | {real} relay | tee {log}.out"])
if sys.argv[1] != "supervise":
    os.execv(real, [real, *sys.argv[1:]])
def copy(source, sink, name):
    while data := source.recv(65536):
        with open(name, "ab") as file:
            file.write(data)
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)
agent, (ours, theirs) = socket.socket(fileno=0), socket.socketpair()
subprocess.Popen([real, *sys.argv[1:]], stdin=theirs)
theirs.close()
threading.Thread(target=copy, args=(agent, ours, log + ".in"), daemon=True).start()
copy(ours, agent, log + ".out")
"""


def tap(bed, host, pattern):
    (binary,) = bed.home(host).glob(f".local/state/labq/{pattern}/*/labq")
    binary.rename(binary.with_suffix(".real"))
    bed.put(binary, TAP % bed.marks, mode=0o755)
    return binary


def tap_agent(path, messages):
    real = path.rename(path.with_suffix(".real"))
    door = socket.socket(socket.AF_UNIX)
    door.bind(str(path))
    path.chmod(0o777)
    door.listen()

    def pass_on(client):
        with client, socket.socket(socket.AF_UNIX) as agent:
            agent.connect(str(real))
            for kind, source, sink in (("request", client, agent), ("report", agent, client)):
                if line := source.makefile("rb").readline():
                    messages.append((kind, json.loads(line)))
                    sink.sendall(line)

    def serve():
        while True:
            threading.Thread(target=pass_on, args=(door.accept()[0],), daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()


def frames(data):
    while len(data) >= 8:
        length, rest = struct.unpack("<II", data[:8])
        if length:
            yield json.loads(data[8 : 8 + length])
        data = data[8 + length + rest :]


def tapped(folder):
    for orders in folder.glob("supervise.*.in"):
        for kind, path in (("order", orders), ("notice", orders.with_suffix(".out"))):
            lines = path.read_text().splitlines() if path.exists() else []
            yield from ((kind, json.loads(line)) for line in lines)
    for asks in folder.glob("relay.*.in"):
        replies = asks.with_suffix(".out").read_bytes().split(b"\n", 2)[2]
        for ask, reply in zip(frames(asks.read_bytes()), frames(replies), strict=False):
            yield "ask", ask
            yield f"reply to {ask if isinstance(ask, str) else next(iter(ask))}", reply


def shape(value, depth=3):
    is_deeper = isinstance(value, dict) and depth
    return [(key, shape(part, depth - 1)) for key, part in value.items()] if is_deeper else None


def record_leases(bed):
    for user in (bed.alice, bed.bob):
        user.target(["inner"], name="cards")
        user.labq("run", "--on", "cards", "--name", "gpu", "--gpus", "2", "--detach", "--", HELD)
        bed.started(1)

    def names():
        # The table is the whole machine's, and a host's processes have only its own sockets.
        listings = [bed.on("inner", user, "sh", "-c", "ls -l /proc/*/fd") for user in UIDS]
        own = "".join(subprocess.run(ls, capture_output=True, text=True).stdout for ls in listings)
        table = (line.split() for line in Path("/proc/net/unix").read_text().splitlines())
        named = (row for row in table if row[-1].startswith("@labq"))
        return sorted(name[1:] for *_, inode, name in named if f"socket:[{inode}]" in own)

    until(lambda: any("/waiter/" in name for name in names()))
    with bed.gpus("inner") as host:
        leases = {"nvidia-smi": host, "names": names()}
    for user in (bed.bob, bed.alice):
        user.labq("cancel", "--all")
    bed.alice.labq("rm", "gpu")
    return leases


def record_messages(bed):
    alice, messages = bed.alice, []
    alice.variables = {"LABQ_RUNTIME_DIR": bed.shared / "run"}
    alice.labq("run", "long", code=1)
    taps = [tap(bed, "laptop", "hosts/laptop/bin")]
    for host, target in (("lab1", "lab"), ("login", "c")):
        alice.labq("hosts", target)
        taps.append(tap(bed, host, "bin"))
    tap_agent(next(bed.shared.glob("run/*.sock")), messages)
    for target in ("local", "lab", "c"):
        name = ["--on", target, "--name", f"tapped-{target}"]
        alice.labq("run", *name, "--", "cat {data.words}/a")
        starts = len(bed.started())
        alice.labq("run", *name, "-r", "2", "--detach", "--", HELD)
        bed.started(starts + 1)
        alice.labq("cancel", "--all")
        alice.labq("rm", name[-1])
    alice.labq("du")
    alice.labq("agent", "stop")
    alice.variables = {}
    for binary in taps:
        binary.with_suffix(".real").rename(binary)
    messages = sorted([*messages, *tapped(bed.marks)], key=lambda pair: len(str(pair)))
    return sorted({str((kind, shape(body))): (kind, body) for kind, body in messages}.items())


def record_machines(bed, archive):
    alice, starts = bed.alice, len(bed.started())
    alice.labq("run", "built")
    alice.labq("run", "files", code=None)
    alice.labq("run", "--detach", "-j", "1", *UNFINISHED)
    bed.started(starts + len(UNFINISHED))
    bed.control("down")

    def unless_bulky(member):
        path = Path(member.name)
        is_binary = path.name == "labq" and member.isfile() and member.size > 1 << 20
        is_package = path.parent.name == "site-packages"
        return None if is_binary or is_package or path.name == ".ssh" else member

    with tarfile.open(archive, "w:gz") as tar:
        for name in (*HOMES, "shared/drive"):
            tar.add(FOLDER / name, name, filter=unless_bulky)


def main(binary, into):
    FOLDER.mkdir()
    into.mkdir(parents=True, exist_ok=True)
    (FOLDER / ".testbed").touch()
    shutil.copy(binary, FOLDER / "labq")
    has_notices = subprocess.run([binary, "notify", "-h"], capture_output=True).returncode == 0
    try:
        with Bed(FOLDER, SLURM=1, ACCT=0) as bed:
            leases = record_leases(bed)
            bed.alice.describe("    notify.command = 'true'" * has_notices + PROJECT)
            for name, text in {"a": "word", "b": "bad", "c": "word"}.items():
                bed.alice.write(f"words/{name}", text)
            bed.alice.write("requirements.txt", "")
            messages = record_messages(bed)
            record_machines(bed, into / "machines.tar.gz")
    finally:
        shutil.rmtree(FOLDER)
    (into / "leases.json").write_text(json.dumps(leases, indent=1) + "\n")
    (into / "messages.jsonl").write_text("".join(json.dumps(m) + "\n" for _, m in messages))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
