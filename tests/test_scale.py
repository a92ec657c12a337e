import os

import pytest
from bed import on_slurm

# Hashes blocks in so many processes, and counts them.
WORKER = """
    import hashlib, multiprocessing, os, sys

    def work(_):
        return hashlib.sha256(bytes(8 << 20)).digest()

    workers, blocks = map(int, sys.argv[1:])
    with multiprocessing.Pool(workers) as pool, open(os.environ["LABQ_METRICS"], "a", 1) as file:
        for step, _ in enumerate(pool.imap_unordered(work, range(blocks))):
            print('{"step": %d}' % step, file=file)
"""


def requests(report):
    return [(trial["gpus"], trial["cpus"], trial["staged"]) for trial in report["trials"]]


@pytest.mark.alone
def test_it_tells_a_job_that_gains_from_cores_from_one_that_does_not(lab):
    assert len(os.sched_getaffinity(0)) >= 2
    lab.write("worker.py", WORKER)
    lab.describe("""
        jobs.parallel.command = "python3 worker.py {cpus} 100000"
        jobs.serial.command = "python3 worker.py 1 100000"
    """)
    for job, cpus in [("parallel", 2), ("serial", 1)]:
        report = lab.json("scale", job, "--cpus", "1,2", "--time", "3s", "-r", "3")
        assert (report["unit"], report["recommended"]["cpus"]) == ("step", cpus), report

    assert lab.runs() == {} and not list(lab.root.glob("runs/*"))
    assert "starting 1 run" in lab.labq("run", "-d", "serial").stderr


def test_whole_runs_are_compared_with_and_without_staging(lab, tmp_path):
    lab.write("scans/a", "scan")
    (tmp_path / "fast").mkdir()
    lab.describe(f"""
        targets.local.fast = "{tmp_path}/fast"
        data.scans.path = "scans"
        [jobs.read]
        command = "echo {{data.scans}} {{cpus}} {{lr}} >> $MARKS/seen"
        grid.lr = [1, 2]
    """)
    result = lab.labq("scale", "read", "--cpus", "1,9999", "-p", "lr=7")
    for words in ["RUNS/", "SPEED-UP", "CORE-S/RUN", "1 core, staged", "█", "Recommended: cpus"]:
        assert words in result.stdout
    assert "no figure for 9,999 cores" in result.stderr
    staged, in_place = lab.marked("seen")
    assert staged.startswith(f"{tmp_path}/fast") and staged.endswith(" 1 7")
    assert in_place == f"{lab.root}/scans 1 7"


def test_it_says_what_keeps_it_from_measuring(lab):
    lab.describe("""
        data.models.writable = true
        jobs.mute.command = "sleep 99"
        jobs.counts.command = "for i in $(seq 999); do echo done $i; sleep 0.1; done"
        jobs.broken.command = "exit 3"
        jobs.writer.command = "touch {data.models}/best"
        jobs.linked = { command = "touch labq.toml", link = "labq.toml" }
        jobs.later = { command = "true", after = "mute" }
    """)
    one = ["--cpus", "1", "--time"]
    assert "--progress" in lab.labq("scale", "mute", *one, "1s", code=1).stderr
    assert "exit code 3" in lab.labq("scale", "broken", *one, "9s", code=1).stderr
    assert lab.json("scale", "counts", *one, "6s", "--progress", r"done (\d+)")["trials"]
    assert "one group" in lab.refusal("scale", "counts", "--progress", "done")
    assert "--allow-writes" in lab.refusal("scale", "writer")
    assert "--allow-writes" in lab.refusal("scale", "linked")
    assert "labq run mute" in lab.refusal("scale", "later")
    assert "no data set" in lab.refusal("scale", "mute", "--stage", "yes")
    assert "9,999 cores" in lab.refusal("scale", "mute", "--cpus", "9999")


def test_earlier_jobs_are_not_run_again(lab):
    lab.describe("""
        jobs.prepare = { command = "echo {n} >> $MARKS/prepared", grid.n = [1, 2] }
        jobs.train = { command = "ls {after.prepare}/*/", after = "prepare" }
    """)
    lab.labq("run", "prepare", "-p", "n=1")
    assert lab.json("scale", "train", "--cpus", "1")["trials"]
    assert lab.marked("prepared") == ["1"]


@on_slurm
def test_trials_get_their_gpus_on_a_cluster_and_stay_on_one_lab_host(bed):
    alice = bed.alice
    alice.describe("""
        [jobs.train]
        command = "echo $(hostname) {gpus} {cpus} $CUDA_VISIBLE_DEVICES >> $MARKS/started"
        gpus = 2
    """)
    alice.cluster()
    report = alice.json("scale", "train", "--on", "c", "--cpus", "1,4")
    assert requests(report) == [(1, 1, False), (1, 4, False), (2, 1, False), (2, 4, False)]
    given = [(gpus, cpus, cards.count(",") + 1) for _, gpus, cpus, cards in bed.started()]
    assert sorted(given) == [("1", "1", 1), ("1", "4", 1), ("2", "1", 2), ("2", "4", 2)]

    alice.target(["lab1", "lab2"])
    assert len(requests(alice.json("scale", "train", "--on", "lab", "--cpus", "1,2"))) == 4
    assert len({host for host, *_ in bed.started()[4:]}) == 1
