"""Nothing becomes more readable on its way to a host or back, and results come home whole."""

import os
import stat
import subprocess

from bed import HELD, on_slurm
from harness import until, until_found


def read_by_bob(bed, host, *folders):
    """The files with a secret that bob can read."""
    command = bed.on(host, "bob", "grep", "-rls", "SECRET-", *folders)
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@on_slurm
def test_another_user_reads_nothing_of_a_private_project_on_any_shared_disk(bed):
    alice = bed.alice
    work, fast, scratch = (bed.shared / name for name in ("work", "fast", "scratch"))
    disks = [work, fast, scratch, bed.drive]
    for disk in disks:
        disk.mkdir(exist_ok=True)
        disk.chmod(0o1777)
    alice.target(
        ["lab1"],
        f"work = '{work}'\nfast = '{fast}'",
        f"[targets.d]\nhosts = ['lab2']\ndrive = '{bed.drive}'",
        f"[targets.c]\nslurm = 'login'\npoll = '1s'\nwork = '{scratch}'\nfast = '{fast}'",
    )
    # These are private only by the project's folder.
    alice.root.chmod(0o700)
    alice.write("code.py", "SECRET-code")
    alice.write("patients/a.csv", "SECRET-data")
    alice.write(".env", "SECRET-env").chmod(0o600)
    alice.describe(f"""
        data.p = {{ path = "patients", stage = true }}
        jobs.a.command = '''cat {{data.p}}/* | tee {{out}}/copy copy; {HELD}; : {{x}}'''
    """)
    alice.labq("data", "push", "--on", "d")
    assert not read_by_bob(bed, "lab1", *disks)
    for number, target in enumerate(["lab", "d", "c"]):
        alice.labq("run", "--on", target, "-p", f"x=SECRET-{number}", "--detach")
    bed.started(3)
    assert not read_by_bob(bed, "lab1", *disks)

    # As an earlier release left them.
    for disk in disks:
        for top in disk.iterdir():
            top.chmod(0o755)
        assert read_by_bob(bed, "lab1", disk)
    alice.labq("status")
    assert not read_by_bob(bed, "lab1", *disks)
    bed.open_gate()
    alice.labq("wait")


def test_files_keep_their_modes_in_both_directions(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write("set/open", "")
    alice.write("set/closed/key", "k" * (1 << 20)).chmod(0o600)
    alice.write("set/list.txt", f"{bed.folder}/home/alice/project/set/open").chmod(0o640)
    (alice.root / "set/closed").chmod(0o700)
    alice.write(
        "make.sh",
        """
        cd $1; mkdir closed fixed; echo k | tee key closed/a fixed/a > tool
        chmod 600 key; chmod 750 tool; chmod 700 closed; chmod -R a-w fixed
    """,
    )
    alice.describe("""
        data.set = { path = "set", rewrite = ["list.txt"] }
        data.models.writable = true
        [jobs.a]
        command = '''sh make.sh {out}; [ -e {data.models}/key ] || sh make.sh {data.models}
        cd {data.set}; stat -c %a open closed closed/key list.txt > {out}/got'''
    """)
    alice.labq("run", "--on", "lab")
    assert alice.saved("a.1.0", "got").split() == ["644", "700", "600", "640"]
    (alice.root / "set/open").chmod(0o600)
    alice.labq("run", "--on", "lab", "-r", "2")
    assert alice.saved("a.1.1", "got").split()[0] == "600"

    alice.labq("data", "pull", "models")
    (saves,) = alice.root.glob("runs/a/*/*_num0/saves")
    for folder in (saves, alice.root / ".labq/data/models"):
        # A finished result may have lost its write bits.
        modes = [mode(folder / name) & 0o555 for name in ("key", "tool", "closed")]
        assert modes == [0o400, 0o550, 0o500] and mode(folder / "fixed/a") == 0o444
    assert mode(saves / "fixed") == 0o555


def test_a_file_that_cannot_be_read_keeps_nothing_else_from_coming_home(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write(
        "make.sh",
        """
        cd $1; mkdir shut; echo kept | tee model shut/a > blind; mkfifo fifo
        python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
        chmod 0 blind shut
    """,
    )
    alice.describe(f"jobs.a.command = '''sh make.sh {{out}}; {HELD}'''")
    alice.labq("run", "--on", "lab", "--detach")
    bed.started(1)
    # As a container that runs as root leaves it.
    (model,) = until_found(bed.home("lab1"), "saves/model")
    model.with_name("roots").write_text("late")
    model.with_name("roots").chmod(0o600)
    bed.open_gate()
    assert "came without saves/roots" in alice.labq("wait").stderr
    assert [alice.saved("a.1.0", name) for name in ("model", "blind", "shut/a")] == ["kept\n"] * 3
    assert "1 file" in alice.labq("status").stderr
    assert "may not read saves/roots" in alice.labq("fetch", code=1).stderr

    (roots,) = until_found(bed.home("lab1"), "saves/roots")
    os.chmod(roots, 0o644)
    alice.labq("fetch")
    assert alice.saved("a.1.0", "roots") == "late"
    until(lambda: not roots.exists())


def test_nothing_private_goes_to_a_folder_that_labq_cannot_close(bed):
    alice = bed.alice
    for theirs in (bed.shared / "work/labq-alice", bed.shared / "fast/labq-alice"):
        theirs.mkdir(parents=True)
        theirs.chmod(0o777)
    alice.target(["lab1"], f"work = '{bed.shared}/work'")
    alice.describe("""
        data.p = { path = "patients", stage = true }
        jobs.a.command = "ls {data.p}; : {x}"
    """)
    key = alice.write("key", "SECRET-key")
    patients = alice.write("patients/a.csv", "SECRET-data").parent
    for private, closed, opened in [(key, 0o600, 0o644), (patients, 0o700, 0o755)]:
        private.chmod(closed)
        message = alice.labq("run", "--on", "lab", "-p", "x=1", code=1).stderr
        assert f"{private.name} is private" in message
        assert not read_by_bob(bed, "lab1", bed.shared / "work")
        private.chmod(opened)
        key.write_text("public")
    assert "may be able to read" in alice.labq("run", "--on", "lab", "-p", "x=1").stderr

    patients.chmod(0o700)
    alice.target(["lab1"], f"fast = '{bed.shared}/fast'")
    assert "read in place" in alice.labq("run", "--on", "lab", "-p", "x=2").stderr
    assert not read_by_bob(bed, "lab1", bed.shared / "fast")


def test_data_that_is_private_by_a_folder_above_it_is_private_after_a_pull(bed):
    alice = bed.alice
    alice.target(["lab1"])
    bed.put(bed.home("lab1") / "closed/scans/a", "scan")
    (bed.home("lab1") / "closed").chmod(0o700)
    alice.describe("data.scans.on.lab = '~/closed/scans'")
    alice.labq("data", "pull", "scans", "--into", "scans")
    assert mode(alice.root / "scans/a") == 0o600
