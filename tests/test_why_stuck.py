"""Why runs have failed, and what they wait for."""

import json
import os

from bed import HELD, on_slurm
from harness import GATED, until


def only(lab, run):
    (cause,) = lab.json("why", run)["causes"]
    return cause


def test_failures_are_named(lab):
    # There is no GPU here, so those three print what torch prints.
    raises = "python3 -c \"raise RuntimeError('{}')\"".format
    jobs = {
        "out-of-memory": 'ulimit -v 400000; python3 -c "bytearray(1 << 30)"',
        "gpu-out-of-memory": raises("CUDA out of memory. Tried to allocate 2.00 GiB"),
        "gpu-architecture": raises("CUDA error: no kernel image is available for execution"),
        "driver-too-old": raises("The NVIDIA driver on your system is too old"),
        "missing-module": 'python3 -c "import cv2"',
        "missing-program": "dorado-absent basecaller",
        "disk-full": "head -c 9 /dev/zero > /dev/full",
        "killed": "sleep 3; kill -9 $$",
        "failed": r"printf '\033[31mboom\n'; exit 3",
    }
    tables = [f"jobs.{name}.command = {json.dumps(command)}" for name, command in jobs.items()]
    timed = ["jobs.time-limit = { command = 'sleep 99', time = '1s' }"]
    later = ["jobs.blocked = { command = 'true', after = 'failed' }"]
    lab.describe("\n".join(tables + timed + later))
    assert "`labq why " in lab.labq("run", code=1).stderr

    causes = {cause["run"]: cause for cause in lab.json("why", *lab.runs())["causes"]}
    named = {run: cause["code"] + ".1.0" for run, cause in causes.items()}
    assert named == {run: run for run in lab.runs()}
    assert "install opencv-python" in causes["missing-module.1.0"]["advice"]
    assert "labq why failed.1.0" in causes["blocked.1.0"]["advice"]
    assert "\x1b" not in causes["failed.1.0"]["evidence"]
    assert "names no run" in lab.refusal("why", "absent")


def test_a_write_to_a_staged_copy_is_named(bed):
    alice = bed.alice
    alice.describe("""
        targets.local = { fast = '/var/tmp', max_full = 100 }
        data.set.writable = true
        jobs.fill.command = "mkdir {data.set}/D1; touch {data.set}/D1/plans"
        [jobs.shell]
        command = "echo [] > {data.set}/D1/splits"
        after = "fill"
        stage = ["set"]
        [jobs.python]
        command = ["python3", "-c", "import sys; open(sys.argv[1], 'a')", "{data.set}/D1/plans"]
        after = "fill"
        stage = ["set"]
        [jobs.elsewhere]
        command = "cat {data.set}/D1/plans > /etc/splits"
        after = "fill"
        stage = ["set"]
    """)
    alice.labq("run", code=1)
    for run in ("shell.1.0", "python.1.0"):
        cause = only(alice, run)
        assert cause["code"] == "staged-read-only" and "copy of set" in cause["advice"]
    assert only(alice, "elsewhere.1.0")["code"] == "failed"


def test_a_queued_run_names_what_is_ahead_of_it(lab):
    assert "no runs" in lab.refusal("why")
    cores = str(len(os.sched_getaffinity(0)))
    lab.describe(f"""
        jobs.first = {{ command = '{GATED}', reps = 4 }}
        jobs.second = {{ command = 'true', after = 'first' }}
        jobs.wide = {{ command = 'true', cpus = {cores} }}
    """)
    lab.labq("run", "-d", "-j", "1", "second")
    lab.started(1)
    lab.labq("run", "-d", "wide")
    assert "-j 1, and those places are held by first.1.0" in only(lab, "first.1.3")["evidence"]
    assert "held by first.1.0" in only(lab, "wide")["evidence"]
    assert only(lab, "second")["code"] == "waiting-for-job"
    assert "Likewise 2 other runs: first.1.2, first.1.3" in lab.labq("why", "first").stdout

    lab.root = lab.folder / "other"
    lab.root.mkdir()
    lab.labq("run", "-d", "--name", "x", "--cpus", cores, "--", "true")
    assert "1 run of your other projects" in only(lab, "x")["evidence"]


def test_a_run_names_who_holds_its_gpu_and_a_host_that_is_down(bed):
    for user in (bed.bob, bed.alice):
        user.target(["lab1"])
        user.labq("run", "-d", "--on", "lab", "--name", "t", "--gpus", "2", "--", HELD)
        bed.started(1)
    until(lambda: "bob holds 2" in only(bed.alice, "t")["evidence"])
    assert only(bed.alice, "t")["code"] == "waiting-for-gpu"
    bed.control("stop", "lab1")
    assert only(bed.bob, "t")["code"] == "unreachable"


@on_slurm
def test_a_run_names_who_holds_the_cluster(bed):
    bed.slurm("sbatch", "-N2", "--exclusive", "-t5", "--wrap", "sleep 300", user="bob")
    bed.alice.cluster()
    bed.alice.labq("run", "-d", "--on", "c", "--name", "t", "--time", "5m", "--", "true")
    until(lambda: "bob holds 32 cores in 1 job" in only(bed.alice, "t")["evidence"])
    assert only(bed.alice, "t")["code"] == "waiting-for-slurm"

    bed.slurm("scancel", "--user", "bob", user="bob")
    bed.alice.labq("run", "--on", "c", "--name", "u", "--", "python3 -c 'import absent'", code=1)
    assert only(bed.alice, "u")["code"] == "missing-module"
