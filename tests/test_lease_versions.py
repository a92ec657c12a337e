"""Two releases on one machine. The other one is a stand-in that takes the names which the real one
was recorded taking, so a change to their form fails here."""

import errno
import json
import re
import shutil
import socket
import time
from pathlib import Path

import pytest
from harness import CHECKOUT, GATED, until

RECORDED = json.loads((CHECKOUT / "tests/data/releases/3866b49/leases.json").read_text())
LEASES, HOLDERS, (WAITER,) = (
    [name for name in RECORDED["names"] if f"/{kind}/" in name]
    for kind in ("lease", "holder", "waiter")
)
SWEEP = ["run", "--name", "a", "--gpus", "2", "--detach", "--", GATED]


class Names:
    def __init__(self):
        self.sockets = []

    def take(self, name):
        """False if somebody has it."""
        holder = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            holder.bind(f"\0{name}")
        except OSError as error:
            holder.close()
            assert error.errno == errno.EADDRINUSE
            return False
        self.sockets.append(holder)
        return True

    def release(self):
        while self.sockets:
            self.sockets.pop().close()


@pytest.fixture
def other(lab):
    """The other release, on a machine with the recorded cards."""
    tools, turn, names = lab.folder / "tools", Names(), Names()
    tools.mkdir()
    shutil.copy(CHECKOUT / "tests/testbed/nvidia-smi", tools)
    (tools / "gpus.json").write_text(json.dumps(RECORDED["nvidia-smi"]))
    lab.env.update(PATH=f"{tools}:{lab.env['PATH']}", TESTBED_GPUS=str(tools / "gpus.json"))
    lab.env["LABQ_USER"] = "alice"
    # The cards' names are the same for all who run these tests on this machine.
    until(lambda: turn.take("test-of-labq-leases"))
    yield names
    lab.kill_everything()
    names.release()
    turn.release()


def await_reason(lab, reason):
    until(lambda: reason in "".join(lab.json("status")["waiting"]), reason)
    assert lab.started() == []


def is_posted(recorded, **changing):
    """Whether there is a name that differs only in its times, which are at these positions."""
    parts = [re.escape(part) for part in recorded.split("/")]
    for position, pattern in changing.values():
        parts[position] = pattern
    return re.search(f"(?m) @{'/'.join(parts)}$", Path("/proc/net/unix").read_text())


def test_an_earlier_release_keeps_its_cards_and_its_place_in_line(lab, other):
    assert all(other.take(name.replace("alice", "carol")) for name in LEASES + HOLDERS)
    lab.labq(*SWEEP)
    await_reason(lab, "carol holds 2")

    def renew():
        prefix, kind, machine, _, _, *rest = WAITER.split("/")
        line.take("/".join([prefix, kind, machine, "1", f"{int(time.time()):x}", *rest]))

    line = Names()
    try:
        renew()
        other.release()
        # With no holder left to name.
        until(lambda: renew() or "".join(lab.json("status")["waiting"]).endswith("for a GPU"))
        assert lab.started() == []
    finally:
        line.release()
    lab.started(1)


def test_an_earlier_release_finds_todays_leases_and_notes_as_it_would_its_own(lab, other):
    lab.labq(*SWEEP)
    lab.started(1)
    assert not any(other.take(name) for name in LEASES)
    assert all(is_posted(name, since=(3, r"\d{10}")) for name in HOLDERS)

    lab.env["LABQ_USER"] = "bob"
    lab.labq(*SWEEP[:2], "b", *SWEEP[3:])
    until(lambda: is_posted(WAITER, since=(3, "[0-9a-f]{13}"), renewed=(4, "[0-9a-f]{8}")))
    lab.open_gate()
    lab.labq("wait")
    for name in LEASES:
        until(lambda: other.take(name))  # noqa: B023


@pytest.mark.parametrize("versions", [["labq1", "labq2"], ["labq2"]])
def test_a_later_release_keeps_its_cards(lab, other, versions):
    for name in LEASES:
        assert all(other.take(name.replace("labq1", version)) for version in versions)
        assert other.take(name.replace("labq1/lease", "labq2/holder") + "/novel")
    lab.labq(*SWEEP)
    await_reason(lab, "a newer labq holds 2")
    other.release()
    lab.started(1)
