"""Sharing cards. They are those of a stand-in nvidia-smi; users, hosts and processes are real."""

import json
import pty
import subprocess
from pathlib import Path

import pytest
from bed import HELD
from harness import PATIENCE, until


def sweep(runs, *options, name="a", job=HELD):
    return [
        "run",
        "--on",
        "lab",
        "--name",
        name,
        "-r",
        str(runs),
        "--gpus",
        "1",
        *options,
        "--",
        job,
    ]


def holders(user, host):
    return [card["holder"] for card in user.hosts(f"lab:{host}")[host]["gpus"]]


def test_two_users_at_once_never_share_a_card(bed):
    # The programs never touch their card, so only a lease can keep the other off it.
    job = (
        "card=$MARKS/$(hostname)-$CUDA_VISIBLE_DEVICES; mkdir $card || exit 9; "
        "echo $USER >> $MARKS/ended; sleep 0.2; rmdir $card"
    )
    for user in (bed.alice, bed.bob):
        user.target(["lab1", "lab2"])
    clients = [user.start(*sweep(16, job=job)) for user in (bed.alice, bed.bob)]
    assert [client.wait(PATIENCE) for client in clients] == [0, 0]
    assert sorted(bed.ended()) == ["alice"] * 16 + ["bob"] * 16


@pytest.mark.parametrize("account", ["own", "shared"])
def test_who_holds_fewer_cards_goes_next(bed, account):
    alice, bob = bed.alice, bed.bob
    for user in (alice, bob):
        user.target(["lab2" if account == "own" else "alice@lab2"])
    gate = lambda user, run: bed.open_gate(f"{user if account == 'own' else 'alice'}-{run}")  # noqa: E731
    alice.labq(*sweep(6, "--detach"))
    bed.started(2)
    bob.labq(*sweep(6, "--detach", name="b"))
    if account == "own":
        until(lambda: "alice holds 2" in "".join(bob.json("status")["waiting"]))
        assert bob.hosts("lab")["lab2"]["waiting"] == ["bob"]

    for count, (user, ending, next_run) in enumerate(
        [("alice", "a.1.0", "b.1.0"), ("alice", "a.1.1", "a.1.2"), ("bob", "b.1.0", "b.1.1")], 3
    ):
        gate(user, ending)
        assert bed.started(count)[-1][0] == next_run
        assert sorted(holders(bob, "lab2")) == ["alice", "bob"]

    bob.labq("cancel", "--all")
    assert set(bob.states()) == {"done", "cancelled"} and "cancelled" not in alice.states()


def test_an_outsiders_card_is_avoided_and_a_display_server_is_no_outsider(bed):
    with bed.gpus("lab2") as host:
        host["gpus"][0]["apps"] = [{"pid": 1, "used_memory": 900}]
        host["gpus"][1]["apps"] = [
            {"pid": 2, "used_memory": 300, "process_name": "/usr/lib/xorg/Xorg"}
        ]
        host["gpus"][1]["memory.used"] = 300
    alice = bed.alice
    alice.target(["lab2"])
    alice.labq(*sweep(2, "--detach"))
    assert bed.started(1)[0][3] == "1"
    until(lambda: "1 in use outside labq" in "".join(alice.json("status")["waiting"]))
    first, second = alice.hosts()["lab2"]["gpus"]
    assert (first["state"], first["holder"]) == ("outside", "root")
    assert (second["state"], second["holder"]) == ("leased", "alice") and second["since"]
    assert "root, outside labq" in alice.labq("hosts").stdout

    with bed.gpus("lab2") as host:
        host["gpus"][0]["apps"] = []
    assert bed.started(2)[1][3] == "0"


def test_runs_go_to_the_cards_that_they_need_and_get_them_by_index(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2", "inner", "noisy"])
    bed.put(bed.home("inner") / ".bashrc", "export CUDA_VISIBLE_DEVICES=0")
    alice.describe("""
        [jobs.large]
        command = "printenv CUDA_DEVICE_ORDER CUDA_VISIBLE_DEVICES"
        gpu_memory = "20G"
        reps = 2
        [jobs.pair]
        command = "echo {gpus} $CUDA_VISIBLE_DEVICES"
        gpus = 1
        on.lab = { gpus = 2, gpu_model = "k40" }
        [jobs.none]
        command = "echo [${CUDA_VISIBLE_DEVICES-unset}]"
    """)
    assert "none names no `gpus`" in alice.labq("run", "--on", "lab").stderr
    logs = [log["text"] for log in alice.json("logs", "large", "none", "pair")["logs"]]
    assert logs == ["PCI_BUS_ID\n1\n"] * 2 + ["[]\n", "2 0,1\n"]
    assert [run["host"] for run in alice.runs("large", "pair").values()] == [
        "lab1",
        "lab1",
        "inner",
    ]
    folder = alice.outside(Path(alice.runs()["large.1.0"]["dir"]))
    (card,) = json.loads((folder / "run.json").read_text())["gpus"]
    with bed.gpus("lab1") as host:
        assert (card["uuid"], card["name"]) == (host["gpus"][1]["uuid"], "NVIDIA TITAN RTX")

    message = alice.refusal(*sweep(1, "--gpu-model", "h100"))
    assert "fits no host" in message and "Tesla K40c" in message


def test_a_broken_driver_fails_no_run(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2", "inner"], "slots = 1")
    with bed.gpus("inner") as host:
        host["broken"] = True
    # Each run outlasts the half second for which labq trusts the driver's last answer.
    message = alice.labq(*sweep(8, "--detach", job=f"{HELD}; sleep 0.6")).stderr
    assert "leaving out inner" in message and "version mismatch" in message
    inner = alice.hosts("lab")["inner"]
    assert inner["state"] == "unhealthy" and "version mismatch" in inner["cause"]

    bed.started(2)
    with bed.gpus("lab2") as host:
        host["broken"] = True
    client = alice.start("wait")
    bed.open_gate("lab2")
    until(lambda: "on lab2, nvidia-smi fails" in client.output.read_text())
    bed.open_gate()
    assert client.wait(PATIENCE) == 0
    assert [run["attempts"] for run in alice.runs().values()] == [1] * 8
    assert "inner" not in {run["host"] for run in alice.runs().values()}


def test_a_card_is_held_until_the_last_process_of_its_run_is_gone(bed):
    alice, bob = bed.alice, bed.bob
    for user in (alice, bob):
        user.target(["lab1"])
    alice.labq(*sweep(1, "--gpu-model", "titan v", "--detach"))
    bed.started(1)
    bed.as_root("lab1", "pkill", "-KILL", "--uid", "alice", "--exact", "labq")
    bob.labq(*sweep(1, "--gpu-model", "titan v", "--detach"))
    until(lambda: "alice holds 1" in "".join(bob.json("status")["waiting"]))
    assert len(bed.started()) == 1
    bed.open_gate("alice-a.1.0")
    assert bed.started(2)[1][2:] == ("bob", "0")


def test_runs_and_shells_on_the_machine_itself_take_leases_too(bed):
    alice, bob = bed.alice, bed.bob
    alice.target(["lab1"])
    bob.machine, bob.folder = "lab1", bed.home("lab1", "bob")
    bob.root = bob.folder / "project"
    bob.describe("[targets.local]\nmax_full = 100")
    bob.labq("run", "--gpus", "1", "--detach", "--", HELD)
    assert bed.started(1)[0][3] == "0"

    keyboard, terminal = pty.openpty()
    shell = subprocess.Popen(alice.wrap(["labq", "shell", "--on", "lab"]), stdin=terminal)
    with open(keyboard, "w", buffering=1) as keys:
        until(lambda: holders(alice, "lab1") == ["bob", "alice"])
        waiting = bob.start("shell", "--", "printenv", "CUDA_VISIBLE_DEVICES")
        until(lambda: "waiting for a GPU" in waiting.output.read_text())
        print(f"tty -s && echo $CUDA_VISIBLE_DEVICES >> {bed.marks}/ended; exit", file=keys)
        assert shell.wait(PATIENCE) == 0 and bed.ended() == ["1"]
    assert waiting.wait(PATIENCE) == 0 and waiting.output.read_text().endswith("\n1\n")
    assert holders(alice, "lab1") == ["bob", None]
    alice.labq("shell", "--on", "lab", "--", "sh", "-c", "exit 3", code=3)
