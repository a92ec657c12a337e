"""Copies of data on the fast disk."""

from pathlib import Path

from bed import on_slurm
from harness import GATED, until

READ = "echo {data.%s} > {out}/from; cat {data.%s}/* > {out}/got"


def describe(lab, *settings, sets="a", command=READ):
    fast = lab.folder / "fast"
    fast.mkdir(exist_ok=True)
    lines = ["[targets.local]", "max_full = 100", "slots = 5", f"fast = '{fast}'", *settings]
    for name in sets:
        lines += [f"[data.{name}]", f"path = '{name}'", "stage = true"]
        lines += [f"[jobs.{name}]", f"command = '''{command.replace('%s', name)}'''"]
    lab.describe("\n".join(lines))
    return fast


def copies(fast):
    return sorted(path.name for path in fast.glob("*/*/????????????????/data/*"))


def test_five_runs_share_one_copy_and_a_half_finished_one_is_never_used(lab):
    """Field case 28."""
    for number in range(2000):
        lab.write(f"a/{number}", "x" * 1000)
    fast = describe(lab, command=f"{READ}; {GATED}")

    def stop_while_copying():
        lab.labq("run", "--detach")
        until(lambda: list(fast.glob("*/*/labq-draft/data/a/1*")) or copies(fast))
        lab.kill_everything()
        if not copies(fast):
            return True
        lab.labq("cancel", "--all")
        lab.labq("gc")
        return False

    until(stop_while_copying, "a copy to be cut off")
    (lab.marks / "started").unlink(missing_ok=True)
    lab.labq("run", "-r", "5", "-j", "5", "--detach")
    lab.started(5)
    lab.open_gate()
    lab.labq("wait")
    runs = lab.runs()
    assert {len(lab.saved(run, "got")) for run in runs} == {2000 * 1000}
    (place,) = {lab.saved(run, "from") for run in runs}
    assert place.startswith(str(fast))
    assert sum("labq: copying a" in lab.labq("logs", run).stdout for run in runs) == 1


def test_the_cache_evicts_only_its_own_copies_that_no_run_uses(lab):
    for name in "abc":
        lab.write(f"{name}/file", name * 4000)
    fast = describe(
        lab, "cache_size = '9K'", sets="abc", command=f"{READ}; test %s != a || {{ {GATED}; }}"
    )
    lab.labq("run", "a", "--detach")
    lab.started(1)
    (cache,) = fast.glob("*/*")
    (cache / "precious").mkdir()
    (cache / "precious/file").write_text("not labq's")

    lab.labq("run", "b")
    lab.labq("run", "c")
    assert copies(fast) == ["a", "c"]
    lab.labq("gc")
    assert copies(fast) == ["a"] and (cache / "precious/file").exists()

    lab.write("b/more", "b" * 4000)
    assert "b was read in place" in lab.labq("run", "b", "-r", "2").stderr
    assert lab.saved("b.1.1", "from").strip() == str(lab.root / "b")
    assert "other runs are using" in lab.runs()["b.1.1"]["warning"]

    lab.open_gate()
    lab.labq("wait")
    lab.write("c/file", "changed")
    lab.labq("run", "c", "-r", "2")
    assert lab.saved("c.1.1", "got") == "changed"

    staged = Path(lab.saved("c.1.1", "from").strip())
    staged.chmod(0o700)
    (staged / "file").unlink()
    lab.labq("run", "c", "-r", "3")
    assert lab.saved("c.1.2", "got") == "changed"


def test_without_a_fast_disk_the_run_reads_in_place_and_says_so(lab):
    lab.write("a/file", "here")
    lab.describe(f"data.a = {{ path = 'a', stage = true }}\njobs.a.command = '{READ % ('a', 'a')}'")
    assert "name one in the target's `fast`" in lab.labq("run").stderr
    assert lab.saved("a.1.0", "got") == "here"


@on_slurm
def test_on_slurm_reads_go_to_the_jobs_own_disk_and_writes_do_not(bed):
    alice = bed.alice
    alice.cluster("activate = 'export SLURM_TMPDIR=/var/tmp/$SLURM_JOB_ID; mkdir -p $SLURM_TMPDIR'")
    alice.write("scans/a", "scan")
    alice.write("scans/list.yaml", f"train: [{bed.folder}/home/alice/project/scans/a]\n")
    alice.describe("""
        data.scans = { path = "scans", stage = true, rewrite = ["list.yaml"] }
        [jobs.a]
        command = '''cp {data.scans}/list.yaml {out}; echo {out} $PWD > {out}/where
        ! touch {data.scans}/x'''
    """)
    alice.labq("run", "--on", "c")
    assert alice.saved("a.1.0", "list.yaml").startswith("train: [/var/tmp/")
    assert all("/home/alice/" in path for path in alice.saved("a.1.0", "where").split())
