"""labq takes what `sbatch` would take and start, and says at once what would never start."""

import re

import pytest
from bed import HELD, on_slurm
from harness import PATIENCE, until

pytestmark = on_slurm
with_accounting = pytest.mark.bed(SLURM=1)

SEEN = "echo $SLURM_JOB_PARTITION $SLURM_JOB_QOS $SLURM_CPUS_PER_TASK > seen"
H100 = "nvidia_h100_80gb_hbm3"


def job(user, *keys, name="a", command=SEEN):
    user.describe("\n".join([f"[jobs.{name}]", f"command = '''{command}'''", *keys]))


def planned(user, *keys):
    """The plan of a job with these keys, with its directives by name."""
    job(user, *keys, name="planned")
    (plan,) = user.json("run", "--on", "c", "--dry-run")["slurm"]
    return plan | dict(re.findall(r"#SBATCH --([\w-]+)=(.*)", plan["script"]))


def refused(user, *keys):
    job(user, *keys, name="refused")
    return user.refusal("run", "--on", "c")


def ran(user, name, *keys):
    job(user, *keys, name=name)
    user.labq("run", "--on", "c")
    return user.saved(f"{name}.1.0", "seen").split()


def add_to_plugin(bed, rule):
    """Gives the site's job_submit.lua one more rule."""
    script = bed.folder / "slurm/job_submit.lua"
    head, rest = script.read_text().split("\n", 1)
    script.write_text(f"{head}\n{rule}\n{rest}")
    bed.administer("scontrol reconfigure")


@with_accounting
def test_the_limits_are_those_of_the_jobs_own_qos_and_partition(bed):
    """Case S05. Then a list of partitions, and a site that moves long jobs to another QOS."""
    alice = bed.alice
    alice.cluster()
    bed.administer("sacctmgr -i modify qos normal set maxwall=60")
    bed.administer("sacctmgr -i add account other")
    bed.administer("sacctmgr -i add user alice account=other qos=long defaultqos=long")
    assert "c allows 1h" in refused(alice, "time = '5h'")
    assert planned(alice, "time = '5h'", "account = 'other'")["pieces"] == 1
    long = "sbatch = ['--qos=long']"
    assert ran(alice, "a", "time = '5h'", long) == ["main", "long", "1"]
    assert ran(alice, "b", "time = '5h'", long, "partition = 'short'") == ["short", "long", "1"]
    assert ran(alice, "c", "time = '20m'", "partition = 'short,main'")[0] == "main"

    add_to_plugin(bed, 'if job.time_limit > 60 then job.qos = "long" end')
    assert ran(alice, "d", "time = '5h'") == ["main", "long", "1"]
    until(lambda: not bed.queue())


@with_accounting
def test_a_cap_counts_only_the_jobs_of_its_qos(bed):
    """Case S06."""
    alice = bed.alice
    alice.cluster()
    bed.administer("sacctmgr -i modify qos long set maxsubmitjobsperuser=2")
    bed.slurm("sbatch", "--hold", "--array=0-2", "--wrap=true")
    job(alice, "time = '20h'", "reps = 3", "sbatch = ['--qos=long']", command=HELD)
    assert "with room for 2 now" in alice.labq("run", "--on", "c", "--detach").stderr
    bed.started(2)
    assert sorted(bed.queue("%q")) == ["long"] * 2 + ["normal"] * 3
    bed.open_gate()
    alice.labq("wait")
    assert alice.states() == ["done"] * 3


@with_accounting
def test_limits_that_sbatch_does_not_enforce_are_read(bed):
    """Case S07. Then a limit for each user, a partition for one QOS, and too many nodes."""
    alice = bed.alice
    alice.cluster()
    bed.administer(
        "sacctmgr -i add qos brief maxwall=20 maxtresperjob=cpu=3,mem=2G",
        "sacctmgr -i modify qos long set maxtresperuser=gres/gpu=1",
        "scontrol create partitionname=capped nodes=ALL qos=brief",
        "scontrol create partitionname=special nodes=ALL allowqos=long",
        "scontrol create partitionname=single nodes=n1",
        "scontrol create partitionname=wide nodes=ALL minnodes=2",
        "scontrol create partitionname=quick nodes=ALL maxtime=5",
    )
    for partition, minutes in [("capped", 20), ("owners", 30)]:
        keys = [f"partition = '{partition}'", "time = '50m'"]
        assert f"c allows {minutes}m" in refused(alice, *keys)
        assert f"c allows {minutes}m" in alice.labq("check", "--on", "c", code=1).stdout
        plan = planned(alice, *keys, "resume = true")
        assert plan["time"] == f"00:{minutes}:00" and plan["pieces"] > 1
    capped = ["partition = 'capped'", "time = '1m'"]
    assert ran(alice, "a", *capped, "gpus = 1") == ["capped", "normal", "3"]
    message = refused(alice, *capped, "cpus = 4")
    assert "never start" in message and "MaxTRESPerJob of the QOS brief allows 3 cores" in message

    assert "allows 1 GPU" in refused(alice, "gpus = 2", "sbatch = ['--qos=long']")
    assert "no job of the QOS normal" in refused(alice, "partition = 'special'")
    assert "c refuses" in refused(alice, "partition = 'single'", "nodes = 2")
    assert "2 nodes or more" in refused(alice, "partition = 'wide'")
    either = ["partition = 'capped,quick'", "time = '10m'"]
    assert "fits no other" in refused(alice, *either, "cpus = 4")
    assert planned(alice, *either, "cpus = 3")["partition"] == "capped,quick"
    least = ["partition = 'quick'", "sbatch = ['--time=20', '--time-min=4']"]
    assert planned(alice, *least)["time-min"] == "4"
    assert list(alice.runs("a")) == ["a.1.0"]
    until(lambda: not bed.queue())
    (cluster,) = alice.json("hosts", "c")["clusters"]
    assert "owners" not in [partition["name"] for partition in cluster["partitions"]]


@with_accounting
def test_a_job_that_slurm_will_never_start_is_not_waited_for(bed):
    """Case S07, with a limit that labq does not read."""
    alice = bed.alice
    alice.cluster()
    bed.administer("sacctmgr -i modify qos normal set maxtresminsperjob=cpu=10")
    job(alice, "time = '2h'")
    said = alice.labq("run", "--on", "c", code=1).stderr
    assert "can never start: QOSMaxCpuMinutesPerJobLimit" in said and "labq cancel" in said
    assert "allows no such job" in alice.labq("why", "a.1.0").stdout
    assert alice.states() == ["queued"]

    bed.administer("sacctmgr -i modify qos normal set maxtresminsperjob=cpu=-1")
    until(lambda: alice.states() == ["done"])


@pytest.mark.bed(
    SLURM=1,
    ACCT=0,
    N1_GPU=f"{H100}_1g.10gb:7,{H100}:2",
    CONF="NodeName=DEFAULT CoreSpecCount=2\nPartitionName=mig Nodes=n1",
)
def test_the_default_cores_and_memory_are_what_slurm_takes(bed):
    """Cases S08 and S13. Then a site whose plugin refuses the usual cores."""
    alice = bed.alice
    alice.cluster()
    whole = planned(alice, "gpus = 1", "gpu_model = 'h100'")
    assert (whole["gres"], whole["cpus-per-task"]) == (f"gpu:{H100}:1", "4")
    assert planned(alice, "gpus = 1", "partition = 'mig'")["cpus-per-task"] == "4"
    piece = planned(alice, "gpus = 1", "gpu_model = '1g.10gb'")
    assert (piece["gres"], piece["cpus-per-task"]) == (f"gpu:{H100}_1g.10gb:1", "1")
    a100 = ["gpus = 2", "gpu_model = 'a100'", "time = '1m'"]
    assert ran(alice, "a", *a100)[-1] == "14"

    bed.administer(
        "scontrol create partitionname=narrow nodes=ALL maxcpuspernode=6 maxmempercpu=1000"
    )
    # Slurm 24.11 refuses all six here, and takes half.
    until(lambda: not bed.queue())
    plan = planned(alice, *a100, "partition = 'narrow'")
    assert (plan["cpus-per-task"], plan["mem"]) in [("6", "6000M"), ("3", "3000M")]
    assert ran(alice, "b", *a100, "partition = 'narrow'")[-1] == plan["cpus-per-task"]

    alice.cluster("gpus.h100 = { cpus = 2 }")
    assert planned(alice, "gpus = 1")["gres"] == f"gpu:{H100}:1"
    add_to_plugin(bed, "if job.cpus_per_task > 4 then return slurm.ERROR end")
    assert ran(alice, "c", *a100)[-1] == "3"
    assert "c refuses" in refused(alice, *a100, "cpus = 5")


def test_a_job_is_queued_while_all_nodes_are_drained(bed):
    """Case S09. One that no node could take is still refused."""
    alice = bed.alice
    alice.cluster()
    bed.administer("scontrol update nodename=n1,n2 state=drain reason=maintenance")
    assert "node configuration is not available" in refused(alice, "cpus = 17")
    job(alice)
    waiting = alice.start("run", "--on", "c")
    until(lambda: bed.queue("%j %T") == ["a PENDING"])
    until(lambda: re.search("DRAINED|NotAvail", alice.runs()["a.1.0"]["reason"] or ""))
    bed.administer("scontrol update nodename=n1,n2 state=resume")
    assert waiting.wait(PATIENCE) == 0


@pytest.mark.bed(SLURM=1, ACCT=0, CONF="SchedulerParameters=max_array_tasks=2,batch_sched_delay=0")
def test_arrays_are_no_larger_than_the_site_allows(bed):
    """Case S11. All are submitted at once. Then the site does not show its limit."""
    alice = bed.alice
    alice.cluster("max_time = '2m'")
    submit = ["run", "--on", "c", "-r", "5", "--time", "2m"]
    alice.labq(*submit, "--name", "a", "--detach", "--", HELD)
    bed.started(5)
    assert len(set(bed.queue("%F"))) == 3
    bed.open_gate()
    alice.labq("wait")

    bed.wrap_slurm(scontrol="exit 1")
    alice.labq(*submit, "--name", "b", "--", "true")


@with_accounting
def test_the_users_sbatch_variables_hold(bed):
    """Case S12. Then a time limit, and variables in the shell on the login node."""
    alice = bed.alice
    alice.cluster()
    profile = bed.home("login") / ".bash_profile"
    bed.put(profile, "export SBATCH_PARTITION=owners SBATCH_QOS=long SBATCH_TIMELIMIT=7\n")
    assert ran(alice, "a", "time = '2h'") == ["owners", "long", "1"]
    assert planned(alice)["time"] == "7"
    assert ran(alice, "b", "partition = 'main'")[:2] == ["main", "long"]

    alice.move_to_login_node()
    alice.cluster(login="local")
    alice.variables = {"SBATCH_PARTITION": "scavenger"}
    assert "c allows 1h" in refused(alice, "time = '2h'")
    alice.variables["SLURM_JOB_ID"] = "9999"
    assert planned(alice)["partition"] == "owners"


@pytest.mark.bed(SLURM=1, ANNEX=1)
def test_a_second_cluster_of_the_site_can_be_used_beside_the_first(bed):
    """Case S12. Both number their jobs from 1, and their runs lie in one folder."""
    alice = bed.alice
    alice.cluster("[targets.annex]", "slurm = 'login'", "poll = '1s'", "cluster = 'annex'")
    for target in ("c", "annex"):
        alice.labq("run", "--on", target, "--name", target, "--detach", "--", HELD)
    assert {(run, node) for run, node, *_ in bed.started(2)} == {
        ("c.1.0", "n1"),
        ("annex.1.0", "n2"),
    }
    alice.labq("cancel", "c")
    until(lambda: not bed.queue())
    assert alice.states("c") == ["cancelled"] and alice.states("annex") == ["running"]
    bed.open_gate()
    alice.labq("wait", "annex")
    assert alice.labq("shell", "--on", "annex", "--", "hostname").stdout == "n2\n"

    bed.put(bed.home("login") / ".bashrc", "export SLURM_CLUSTERS=annex\n")
    alice.labq("run", "--on", "c", "--name", "b", "--", HELD)
    assert alice.saved("b.1.0", "host") == "n2\n" and len(bed.started()) == 3
