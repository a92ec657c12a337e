"""A disk or a quota with no room left."""

import subprocess

import pytest
from harness import CHECKOUT, GATED, PATIENCE, below, unavailable, until


@pytest.fixture
def small_disk(lab):
    """Puts the project on a real file system of 2 MB, in a mount namespace of its own."""
    if subprocess.run(["unshare", "-Urm", "true"], check=False).returncode:
        unavailable("needs user namespaces")
    script = f"mount -t tmpfs -o size=2m none {lab.root} && echo mounted && exec sleep 600"
    command = ["unshare", "-Urm", "sh", "-c", script]
    with subprocess.Popen(command, env=lab.env, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        enter = f"nsenter -t {holder.pid} -U -m --preserve-credentials"
        wrapper = lab.folder / "labq-inside"
        wrapper.write_text(f'#!/bin/sh\nexec {enter} {lab.binary} -C {lab.root} "$@"\n')
        wrapper.chmod(0o755)
        lab.binary = wrapper
        yield lab.folder.joinpath(f"/proc/{holder.pid}/root{lab.root}")
        holder.kill()


def test_a_full_disk_fails_the_run_by_name_and_harms_nothing_else(lab, small_disk):
    job = 'echo {x} > {out}/x; [ {x} != 2 ] || [ -e "$MARKS/gate" ] || cat /dev/zero > {out}/big'
    command = ["run", "--name", "a", "-p", "x=1..4", "-j", "1", "--", job]
    lab.labq("run", "--name", "a", "-p", "x=1", "--", job)
    message = lab.labq(*command, code=1).stderr
    assert "the disk is full" in message and "cannot start" in message
    assert lab.states() == ["done", "failed", "queued", "queued"]
    assert "the disk is full" in lab.runs()["a.2.0"]["cause"]

    (big,) = below(small_disk, "big")
    big.unlink()
    lab.open_gate()
    lab.labq(*command)
    saved = sorted(path.read_text() for path in small_disk.glob("runs/a/*/*/saves/x"))
    assert saved == ["1\n", "2\n", "3\n", "4\n"]


def test_a_run_does_not_overwrite_an_input_of_which_no_copy_fits(lab, small_disk):
    (small_disk / ".gitignore").write_text("data/")
    (small_disk / "data").mkdir()
    (small_disk / "data/rows").write_text("x" * 1_200_000)
    said = lab.labq("run", "--", "echo x > data/rows", code=1).stderr
    assert "no copy can be kept" in said and (small_disk / "data/rows").stat().st_size == 1_200_000


@pytest.fixture
def quota(lab):
    """A flag file that, while it exists, makes all writes under the project fail with EDQUOT."""
    library = lab.folder / "quota.so"
    source = CHECKOUT / "tests/data/quota.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    flag = lab.folder / "quota-used-up"
    lab.env.update(LD_PRELOAD=str(library), QUOTA_ROOT=str(lab.root), QUOTA_FLAG=str(flag))
    return flag


def test_a_used_up_quota_is_named_and_starts_nothing_more(lab, quota):
    lab.labq("run", "--name", "before", "--", "echo", "kept")
    job = GATED + """; python3 -c 'open("{out}/x", "w").write("x")'"""
    command = ["run", "--name", "a", "-r", "4", "-j", "1", "--", job]
    client = lab.start(*command)
    lab.started(1)
    quota.touch()
    lab.open_gate()

    assert client.wait(PATIENCE) == 1 and "quota" in client.output.read_text()
    assert lab.states() == ["failed", "queued", "queued", "queued", "done"]
    assert "quota" in lab.runs()["a.1.0"]["cause"] and "quota" in lab.labq("status").stderr
    assert lab.labq("logs", "before").stdout == "kept\n"
    assert "quota" in lab.labq("run", "--", "true", code=1).stderr
    assert len(lab.started()) == 1

    quota.unlink()
    until(lambda: len(lab.started()) == 4, "the queue to go on by itself")
    lab.labq(*command)
    assert lab.states() == ["done"] * 5
