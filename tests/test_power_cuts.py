"""What the simulation found, against the real binary. Edited files stand in for power cuts."""

import json
import subprocess
from pathlib import Path

import pytest
from bed import HELD
from harness import GATED, below, until

# Notes the path of everything that is flushed.
FLUSHES = r"""
    #include <stdio.h>
    #include <unistd.h>
    int fsync(int file) {
        char link[32], path[4096] = "";
        sprintf(link, "/proc/self/fd/%d", file);
        FILE *notes = fopen(NOTES, "a");
        if (readlink(link, path, sizeof path - 1) > 0) fprintf(notes, "%s\n", path);
        return fclose(notes);
    }
"""

# Holds the nth flush of a run's metrics at the mark flush-n, until that is taken away.
HELD_FLUSHES = r"""
    #include <fcntl.h>
    #include <stdio.h>
    #include <string.h>
    #include <unistd.h>
    static int count;
    int fsync(int file) {
        char name[4096], path[4096] = "";
        sprintf(name, "/proc/self/fd/%d", file);
        if (readlink(name, path, sizeof path - 1) < 0 || !strstr(path, "/metrics.")) return 0;
        sprintf(name, MARKS "/flush-%d", ++count);
        close(creat(name, 0644));
        while (access(name, F_OK) == 0) usleep(20000);
        return 0;
    }
"""

# Hides results until their folder is opened anew, as an NFS client that has cached a miss does.
CACHED_MISS = r"""
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <errno.h>
    #include <string.h>
    static int is_renewed;
    void *opendir(const char *path) {
        is_renewed |= strstr(path, "/runs") != 0;
        return ((void *(*)()) dlsym(RTLD_NEXT, "opendir"))(path);
    }
    int statx(int d, const char *path, int f, unsigned m, void *b) {
        const char *volatile name = path;
        if (!is_renewed && name && strstr(name, "/runs/a/")) return errno = ENOENT, -1;
        return ((int (*)()) dlsym(RTLD_NEXT, "statx"))(d, path, f, m, b);
    }
"""


def library(path, source, *options):
    compiler = ["cc", "-shared", "-fPIC", *options, "-xc", "-", "-o", path]
    subprocess.run(compiler, input=source, text=True, check=True, umask=0o022)
    return path


def edit_queue(lab, edit):
    for path in Path(lab.env["LABQ_HOME"]).glob("hosts/*/queue/*.json"):
        queued = json.loads(path.read_text())
        edit(queued)
        path.write_text(json.dumps(queued))


def test_attempts_that_the_journal_has_lost_are_found_by_their_folders(lab):
    job = f"if [ {{rep}} = 0 ]; then [ $LABQ_ATTEMPT = 2 ]; else {GATED}; fi"
    lab.labq("run", "--name", "a", "-r", "2", "-j", "2", "--retries", "1", "--detach", "--", job)
    until(lambda: lab.states() == ["done", "running"])
    lab.kill_everything()
    (lab.root / ".labq/ledger/000001/journal.jsonl").write_text("")
    edit_queue(lab, lambda queued: queued["writer"].update(boot="earlier"))

    lab.open_gate()
    lab.labq("wait")
    assert [(run["state"], run["attempts"]) for run in lab.runs().values()] == [("done", 2)] * 2


def test_a_failure_is_on_disk_before_its_run_is_submitted_again(lab):
    command = ["run", "--name", "a", "-r", "2", "-j", "2", "--detach", "--"]
    command.append(f"[ {{rep}} = 1 ] || exit 1; {GATED}")
    lab.labq(*command)
    until(lambda: lab.states() == ["failed", "running"])
    notes = lab.marks / "flushed"
    preloaded = library(lab.folder / "flushes.so", FLUSHES, f'-DNOTES="{notes}"')
    lab.call("env", f"LD_PRELOAD={preloaded}", lab.binary, *command)
    ledger, flushed = lab.root / ".labq/ledger", lab.marked("flushed")
    assert flushed.index(f"{ledger}/000001/journal.jsonl") < flushed.index(str(ledger))


def test_a_clock_that_went_back_blocks_no_run(lab):
    lab.describe(f"jobs.a.command = '{GATED}'\njobs.b = {{ command = 'true', after = ['a'] }}")
    lab.labq("run", "a", "--detach")
    lab.labq("run", "b", "--detach")
    lab.started(1)
    lab.labq("agent", "stop")
    edit_queue(lab, lambda queued: queued.update(at=f"200{9 - queued['number']}-01-01T00:00:00Z"))

    assert lab.states() == ["running", "queued"]
    lab.open_gate()
    lab.labq("wait")


def test_a_result_comes_home_from_a_host_that_lost_its_mark_and_is_slow_to_see_it(bed):
    alice, home = bed.alice, bed.home("lab1")
    alice.target(["lab1"])
    alice.labq("run", "--on", "lab", "--name", "a", "--detach", "--", HELD)
    bed.started(1)
    bed.open_gate()
    until(lambda: not list(home.glob(".local/state/labq/hosts/*/queue/*.json")))
    (mark,) = below(home, "ledger/000001/after")
    mark.rmdir()
    preloaded = library(bed.shared / "miss.so", CACHED_MISS)
    bed.put(home / ".bashrc", f"export LD_PRELOAD={preloaded}\n")

    assert alice.states() == ["done"] and alice.saved("a.1.0", "host") == "lab1\n"


@pytest.mark.bed(SLURM=1, ACCT=0)
@pytest.mark.parametrize("options", [[], ["--resume", "--time", "10m"]], ids=["once", "resuming"])
def test_on_slurm_a_success_is_recorded_after_its_flush_and_then_outlasts_its_node(bed, options):
    alice, home = bed.alice, bed.home("login")
    alice.cluster()
    alice.describe("""
        [jobs.a]
        command = "echo whole > {out}/result; touch $LABQ_METRICS"
        sbatch = ["--nodelist=n1"]
    """)
    preloaded = library(bed.shared / "held.so", HELD_FLUSHES, f'-DMARKS="{bed.marks}"')
    # A supervisor starts with no variables, so LD_PRELOAD would not reach it.
    layer = bed.put(bed.shared / "etc/ld.so.preload", str(preloaded)).parent
    bed.as_root("n1", "mount", "-t", "overlay", "overlay", f"-olowerdir={layer}:/etc", "/etc")
    alice.labq("run", "--on", "c", "--detach", *options)

    until((bed.marks / "flush-1").exists)
    (record,) = below(home, "attempts/*/run.json")
    assert json.loads(record.read_text())["exit"] is None
    (bed.marks / "flush-1").unlink()
    until((bed.marks / "flush-2").exists)
    assert json.loads(record.read_text())["exit"]["ending"] == "success"
    bed.control("stop", "n1")
    bed.as_root("ctl", "scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=off")

    alice.labq("wait")
    assert alice.runs()["a.1.0"]["attempts"] == 1 and alice.saved("a.1.0", "result") == "whole\n"
