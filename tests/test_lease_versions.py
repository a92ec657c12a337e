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
from harness import CHECKOUT, GATED, RELEASES, until

SWEEP = ["run", "--name", "a", "--gpus", "2", "--detach", "--", GATED]

# They take turns with the cards, so on several workers they would only wait for each other.
pytestmark = pytest.mark.xdist_group("leases")


class Recording:
    def __init__(self, release):
        recorded = json.loads((release / "leases.json").read_text())
        self.cards = recorded["nvidia-smi"]
        self.leases, self.holders, (self.waiter,) = (
            [name for name in recorded["names"] if f"/{kind}/" in name]
            for kind in ("lease", "holder", "waiter")
        )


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


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def recording(request):
    return Recording(request.param)


@pytest.fixture
def other(lab, recording):
    """The other release, on a machine with the recorded cards."""
    tools, turn, names = lab.folder / "tools", Names(), Names()
    tools.mkdir()
    shutil.copy(CHECKOUT / "tests/testbed/nvidia-smi", tools)
    (tools / "gpus.json").write_text(json.dumps(recording.cards))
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


def test_an_earlier_release_keeps_its_cards_and_its_place_in_line(lab, other, recording):
    held = recording.leases + recording.holders
    assert all(other.take(name.replace("alice", "carol")) for name in held)
    lab.labq(*SWEEP)
    await_reason(lab, "carol holds 2")

    def renew():
        prefix, kind, machine, _, _, *rest = recording.waiter.split("/")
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


def test_an_earlier_release_finds_todays_leases_and_notes_as_it_would_its_own(
    lab, other, recording
):
    lab.labq(*SWEEP)
    lab.started(1)
    assert not any(other.take(name) for name in recording.leases)
    assert all(is_posted(name, since=(3, r"\d{10}")) for name in recording.holders)

    lab.env["LABQ_USER"] = "bob"
    lab.labq(*SWEEP[:2], "b", *SWEEP[3:])
    waiter = recording.waiter
    until(lambda: is_posted(waiter, since=(3, "[0-9a-f]{13}"), renewed=(4, "[0-9a-f]{8}")))
    lab.open_gate()
    lab.labq("wait")
    for name in recording.leases:
        until(lambda: other.take(name))  # noqa: B023


@pytest.mark.parametrize("versions", [["labq1", "labq2"], ["labq2"]])
def test_a_later_release_keeps_its_cards(lab, other, recording, versions):
    for name in recording.leases:
        assert all(other.take(name.replace("labq1", version)) for version in versions)
        assert other.take(name.replace("labq1/lease", "labq2/holder") + "/novel")
    lab.labq(*SWEEP)
    await_reason(lab, "a newer labq holds 2")
    other.release()
    lab.started(1)
