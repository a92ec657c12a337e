"""Sweeps on the bed's Slurm: order, packing, limits, and what the user is shown."""

import json
from collections import Counter
from pathlib import Path

import pytest
from bed import HELD, on_slurm
from harness import PATIENCE, until

pytestmark = on_slurm

CHAIN = f"""
    [jobs.prepare]
    command = '''{HELD}; [ ! -e $MARKS/fail ] && echo data > made'''
    [jobs.train]
    command = "echo $LABQ_RUN >> $MARKS/ended; cat {{after.prepare}}/*/made > model"
    after = "prepare"
    gpus = 1
    reps = 2
    [jobs.evaluate]
    command = "echo $LABQ_RUN >> $MARKS/ended; cat {{after.train}}/*/model > score"
    after = "train"
"""


@pytest.mark.parametrize("fails", [False, True])
def test_a_chain_runs_in_order_unattended(bed, fails):
    """Its last step is submitted later, by a command of its own."""
    alice = bed.alice
    alice.cluster()
    alice.describe(CHAIN)
    alice.labq("run", "--on", "c", "--detach", "train")
    alice.labq("run", "--on", "c", "--detach")
    bed.started(1)
    waiting = {
        "prepare RUNNING None": 1,
        "train PENDING Dependency": 2,
        "evaluate PENDING Dependency": 1,
    }
    until(lambda: Counter(bed.queue("%j %T %r")) == waiting)
    until(lambda: "Dependency" in alice.runs()["train.1.0"]["reason"])

    bed.control("stop", "laptop", "login")
    if fails:
        (bed.marks / "fail").touch()
    bed.open_gate()
    until(lambda: not bed.queue())
    bed.control("start", "laptop", "login")
    alice.labq("wait", code=int(fails))
    if fails:
        assert bed.ended() == ["prepare.1.0"]
        assert Counter(alice.states()) == {"failed": 1, "blocked": 3}
    else:
        assert [run.split(".")[0] for run in bed.ended()] == [
            "prepare",
            "train",
            "train",
            "evaluate",
        ]
        assert alice.saved("evaluate.1.0", "score") == "data\ndata\n"


def test_packed_runs_get_distinct_cards_on_whole_nodes(bed):
    alice = bed.alice
    alice.cluster("whole_nodes = true")
    submit = ["run", "--on", "c", "--name", "a", "--gpus", "1", "--time", "2h"]
    odd = alice.labq(*submit, "-r", "3", "--dry-run", "--", HELD)
    assert "2 side by side" in odd.stdout and "2 idle GPU-hours" in odd.stdout
    assert "would leave 1 GPU idle" in odd.stderr

    job = f"echo {{cpus}} {{gpus}} > counts; {HELD}"
    (planned,) = alice.json(*submit, "-r", "4", "--dry-run", "--", job)["slurm"]
    assert "warning" not in alice.labq(*submit, "-r", "4", "--detach", "--", job).stderr
    cards = {(host, card) for _, host, _, card in bed.started(4)}
    assert cards == {(host, card) for host in ("n1", "n2") for card in "01"}
    assert sorted(bed.queue("%j %C")) == ["a.1.0+1 16", "a.1.2+1 16"]
    stored = bed.slurm("scontrol", "write", "batch_script", bed.queue()[0], "-")
    assert stored == planned["script"].splitlines()

    bed.open_gate()
    alice.labq("wait")
    assert alice.saved("a.1.3", "counts") == "8 1\n"
    record = json.loads(
        (alice.outside(Path(alice.runs()["a.1.3"]["dir"])) / "run.json").read_text()
    )
    assert [card["index"] for card in record["gpus"]] == [1] and record["host"] in ("n1", "n2")


@pytest.mark.bed(SLURM=1, MAXSUBMIT=100)
def test_2500_runs_fit_under_the_limits_with_few_calls(bed):
    """Field case 10."""
    alice = bed.alice
    alice.cluster()
    count = 'echo "${0##*/} $*" >> ~/calls; real "$@"'
    bed.wrap_slurm(sbatch=count, squeue=count, sacct=count, scancel=count)
    job = "until [ -e $MARKS/gate ]; do sleep 0.5; done; echo $LABQ_RUN >> $MARKS/ended"
    said = alice.labq("run", "--on", "c", "--name", "a", "-r", "2500", "--detach", "--", job).stderr
    assert "takes 100 of yours at a time" in said and len(bed.queue()) == 100
    reasons = [run["reason"] or "" for run in alice.runs().values()]
    assert sum("not yet submitted" in reason for reason in reasons) == 2400

    bed.open_gate()
    until(lambda: len(bed.ended()) >= 2500)
    alice.labq("wait")
    assert sorted(bed.ended()) == sorted(alice.runs()) and set(alice.states()) == {"done"}
    until(lambda: not bed.queue())
    assert len((bed.home("login") / "calls").read_text().splitlines()) < 100


@pytest.mark.bed(SLURM=1, MAXSUBMIT=3)
def test_a_cap_that_nobody_names_is_found_and_the_rest_follows(bed):
    alice = bed.alice
    alice.cluster("max_time = '2m'")
    bed.wrap_slurm(sacctmgr="exit 1")
    # With this time, each needs a worker of its own.
    job = "echo $LABQ_RUN >> $MARKS/ended"
    alice.labq("run", "--on", "c", "--name", "a", "-r", "8", "--time", "2m", "--", job)
    assert sorted(bed.ended()) == list(alice.runs())


@pytest.mark.parametrize("nodes_may_submit", [False, True])
def test_what_exceeds_the_cap_is_submitted_by_workers_or_else_by_a_command(bed, nodes_may_submit):
    alice = bed.alice
    alice.cluster("max_time = '2m'", "max_jobs = 2")
    if nodes_may_submit:
        (bed.folder / "slurm/nodes-may-submit").touch()
    alice.labq("run", "--on", "c", "--name", "a", "-r", "5", "--time", "2m", "-d", "--", HELD)
    bed.open_gate()
    until(lambda: not bed.queue())
    assert len(bed.ended()) == (5 if nodes_may_submit else 2)
    alice.labq("wait")
    assert sorted(bed.ended()) == list(alice.runs())


def test_status_gives_slurms_reason_and_estimate(bed):
    alice = bed.alice
    alice.cluster()
    bed.slurm("sbatch", "--nodes=2", "--exclusive", "--time=30", "--wrap=sleep 600", user="bob")
    alice.labq("run", "--on", "c", "--name", "a", "--detach", "--", "true")
    until(lambda: (run := alice.runs()["a.1.0"])["estimated_start"] and "Resou" in run["reason"])
    assert "Resources, expected to start 20" in alice.labq("status").stdout
    alice.labq("cancel", "--all")
    assert alice.states() == ["cancelled"] and not bed.queue()


def test_the_limit_that_only_sbatch_knows_is_found(bed):
    alice = bed.alice
    alice.cluster()
    submit = ["run", "--on", "c", "--name", "a", "--time", "3d"]
    assert "c allows 1d" in alice.refusal(*submit, "--", "true")
    (planned,) = alice.json(*submit, "--resume", "--dry-run", "--", "true")["slurm"]
    assert planned["pieces"] == 4 and "--time=1-00:00:00\n" in planned["script"]


def test_on_the_login_node_itself_with_a_sites_profile(bed):
    """And field case 12: the command is typed inside another job."""
    alice = bed.alice
    alice.move_to_login_node()
    alice.cluster("site = 'narval'", "gpus.a100 = { cpus = 3, memory = '1G' }", login="local")
    submit = ["run", "--on", "c", "--name", "a", "--gpus", "1", "--time", "1h", "--", "env > env"]
    assert "no folder $SCRATCH" in alice.refusal(*submit)

    conf, scratch = bed.folder / "slurm/slurm.conf", bed.shared / "drive"
    stale = {"SLURM_CPU_BIND": "mask_cpu:0xF0", "SLURM_MEM_PER_CPU": "999999", "SLURM_NTASKS": "7"}
    stale |= {"CUDA_VISIBLE_DEVICES": "5,6", "SBATCH_PARTITION": "gone", "SLURM_JOB_ID": "9999"}
    alice.variables = {**stale, "SLURM_CONF": conf, "SCRATCH": scratch}
    assert f"{scratch} on c is purged" in alice.labq(*submit).stderr
    seen = dict(line.split("=", 1) for line in alice.saved("a.1.0", "env").splitlines())
    assert not stale.items() & seen.items() and seen["SLURM_CONF"] == str(conf)
    assert seen["OMP_NUM_THREADS"] == "3" and seen["PWD"].startswith(str(scratch))


def test_hosts_and_shell(bed):
    alice = bed.alice
    alice.cluster("activate = 'module load demo'")
    inside = "echo $(hostname) $CUDA_VISIBLE_DEVICES $DEMO_VERSION; " + HELD.replace(
        "{out}", "/tmp"
    )
    shell = alice.start("shell", "--on", "c", "--", "env", f"MARKS={bed.marks}", "sh", "-c", inside)
    until(lambda: " 0 1.0\n" in shell.output.read_text())
    (cluster,) = alice.json("hosts", "c")["clusters"]
    main = cluster["partitions"][0]
    assert (cluster["jobs"], main["name"], main["gpus"], main["free_gpus"]) == (1, "main", 4, 3)
    bed.open_gate()
    assert shell.wait(PATIENCE) == 0

    alice.labq("run", "--on", "c", "--name", "a", "--", "echo $DEMO_VERSION > version")
    assert alice.saved("a.1.0", "version") == "1.0\n"
