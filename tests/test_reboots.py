"""A lab host with a drive goes on with its runs after a reboot, with the laptop off."""

import subprocess

import pytest
from bed import HELD
from harness import until

pytestmark = pytest.mark.bed(HOSTS="lab1 lab2", CRON=1)
OWN_LINES = "SHELL=/usr/bin/tcsh\n# Caf\xe9 at 100%\n0 3 1 1 * true\n".encode("latin-1")


def crontab(bed, host="lab1"):
    return subprocess.run(bed.on(host, "alice", "crontab", "-l"), capture_output=True).stdout


def test_runs_start_again_with_their_variables_and_the_crontab_is_left_as_it_was(bed):
    alice = bed.alice
    subprocess.run(bed.on("lab1", "alice", "crontab", "-"), input=OWN_LINES, check=True)
    settings = ["activate = 'export FLAVOUR=mint'", "fast = '/tmp'", "slots = 1"]
    alice.target(["lab1"], f"drive = '{bed.drive}'", *settings)
    command = (
        f"{HELD}; printenv FLAVOUR > {{out}}/flavour; stat -c %a /tmp/labq-alice > {{out}}/mode"
    )
    alice.labq("run", "--on", "lab", "-d", "--name", "a", "-r", "2", "--gpus", "1", "--", command)
    bed.started(1)
    assert crontab(bed).startswith(b"@reboot") and crontab(bed).endswith(OWN_LINES)
    bed.control("stop", "laptop", "lab1")
    bed.open_gate()
    bed.control("start", "lab1")
    until(lambda: len(bed.ended()) == 2 and crontab(bed) == OWN_LINES)

    bed.control("start", "laptop")
    alice.labq("wait")
    assert [run["attempts"] for run in alice.runs().values()] == [2, 1]
    assert [alice.saved("a.1.0", name) for name in ("flavour", "mode")] == ["mint\n", "700\n"]
    assert not list((bed.folder / "hosts/lab1/var-tmp").glob("*/*.pad"))


def test_a_host_that_has_lost_a_secret_leaves_its_runs_to_another_on_the_drive(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2"], f"drive = '{bed.drive}'", "slots = 1")
    alice.variables["TOKEN"] = "swordfish"
    alice.describe(f"""
        env.secrets = ["TOKEN"]
        [jobs.a]
        command = '''test -n "$TOKEN"; {HELD}'''
        reps = 2
    """)
    alice.labq("run", "--on", "lab", "-d")
    bed.started(2)
    bed.control("stop", "laptop", "lab1")
    bed.open_gate()
    bed.control("start", "lab1")
    until(lambda: len(bed.ended()) == 2)
    assert bed.started(3)[2][1] == "lab2"


@pytest.mark.field
def test_a_sweep_that_keeps_bringing_its_host_down_waits_for_its_owner(bed):
    bed.alice.target(["lab1"], f"drive = '{bed.drive}'", "slots = 1")
    bed.alice.labq("run", "--on", "lab", "-d", "-r", "2", "--", HELD)
    for starts in (1, 2, 3):
        bed.started(starts)
        assert b"@reboot" in crontab(bed)
        bed.restart("lab1")
    bed.started(4)
    assert crontab(bed) == b""


@pytest.mark.field
def test_a_drive_that_is_mounted_late_is_waited_for(bed):
    bed.alice.target(["lab1"], f"drive = '{bed.drive}'")
    bed.alice.labq("run", "--on", "lab", "-d", "--", HELD)
    bed.started(1)
    bed.control("stop", "laptop", "lab1")
    (store,) = bed.drive.iterdir()
    hidden = store.rename(bed.shared / "unmounted")
    bed.open_gate()
    bed.control("start", "lab1")
    until(lambda: crontab(bed) == b"")
    assert not list(bed.drive.iterdir())
    hidden.rename(store)
    until(lambda: bed.ended())


def test_a_host_with_cron_turned_off_keeps_its_crontab(bed):
    bed.alice.target(
        ["lab1", "lab2"], f"drive = '{bed.drive}'", "slots = 1", "host.lab2.cron = false"
    )
    bed.alice.labq("run", "--on", "lab", "-d", "-r", "2", "--", HELD)
    bed.started(2)
    assert b"@reboot" in crontab(bed) and crontab(bed, "lab2") == b""


def test_a_host_without_a_drive_starts_nothing_that_may_have_been_given_up(bed):
    bed.alice.target(["lab1"])
    bed.alice.labq("run", "--on", "lab", "-d", "--", HELD)
    bed.started(1)
    assert crontab(bed) == b""
