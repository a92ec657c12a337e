"""Results go to the project that submitted them, whatever has become of its name and its copies."""

from bed import HELD
from harness import until


def finish_unseen(bed, number):
    """Submits one more run, which then ends on its host while no command looks."""
    job = f"{HELD}; : {{n}}"
    bed.alice.labq("run", "--on", "lab", "--name", "a", "-p", f"n={number}", "--detach", "--", job)
    bed.open_gate(f"alice-a.{number}.0")
    until(lambda: len(on_host(bed)) == 1)


def on_host(bed):
    return list(bed.home("lab1").glob(".local/state/labq/projects/*/*/*/runs/a/*/*_num0"))


def results_after_fetch(user, folder):
    user.root = user.root.with_name(folder)
    user.labq("status")
    user.labq("fetch", code=None)
    return len(list(user.root.glob("runs/a/*/*_num0")))


def test_a_backup_takes_no_results_and_the_renamed_project_gets_them(bed):
    alice = bed.alice
    alice.target(["lab1"])
    finish_unseen(bed, 1)
    alice.call("sh", "-c", "cd ..; cp -a project backup; cp -al project linked; mv project renamed")
    assert results_after_fetch(alice, "linked") == results_after_fetch(alice, "backup") == 0

    # Both are in use, and each has its own folders on the host.
    alice.labq("run", "--on", "lab", "--name", "b", "--", "true")
    assert len(list(bed.home("lab1").glob(".local/state/labq/projects/lab1/*"))) == 2
    assert results_after_fetch(alice, "renamed") == 1 and not on_host(bed)

    # A backup in the project's place cannot be told from a restored one, so both get the result.
    finish_unseen(bed, 2)
    alice.call("sh", "-c", "cd ..; mv renamed old; cp -a old renamed")
    assert results_after_fetch(alice, "renamed") == 2 and on_host(bed)
    assert results_after_fetch(alice, "old") == 2 and not on_host(bed)


def test_a_project_gets_its_results_on_another_disk_and_not_on_another_machine(bed):
    alice = bed.alice
    alice.target(["lab1"])
    finish_unseen(bed, 1)
    alice.call("rsync", "-a", "../project", "../.config", "lab2:")
    there = ["ssh", "lab2", f"cd project; {alice.binary} fetch; ls runs/a/*"]
    assert "_num0" not in alice.call(*there, code=None).stdout and on_host(bed)

    moved = "mv ../project /dev/shm/labq-$$; cd /dev/shm/labq-$$; labq fetch; ls runs/a/*"
    listed = alice.call("sh", "-c", f"{moved}; mv /dev/shm/labq-$$ ~/project").stdout
    assert "_num0" in listed


def test_a_renamed_project_keeps_what_its_runs_wrote_to_writable_data(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.describe("data.models.writable = true\njobs.a.command = 'echo {n} >> {data.models}/all'")
    alice.labq("run", "--on", "lab", "-p", "n=1")
    alice.root = alice.root.rename(alice.root.with_name("renamed"))
    alice.labq("run", "--on", "lab", "-p", "n=2")
    alice.labq("data", "pull", "models")
    assert (alice.root / ".labq/data/models/all").read_text() == "1\n2\n"
