"""Runs that span the test bed's two Slurm nodes."""

import contextlib
import json
import re
from pathlib import Path

from bed import on_slurm
from harness import until

# Each node's program leaves a process in a session of its own, and notes its start and its end.
LASTING = (
    "trap 'echo $(hostname) >> $MARKS/ended; exit' TERM; (setsid sleep 600 &); "
    "echo $LABQ_RUN $(hostname) >> $MARKS/started; sleep 600 & wait"
)

# The nodes meet at the address and port that labq gives them.
MEETING = """
    import json, os, socket, sys, time
    rank, out = int(sys.argv[1]), sys.argv[2]
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank == 0:
        heard = socket.create_server(address).accept()[0].makefile().read()
    else:
        while (peer := socket.socket()).connect_ex(address):
            time.sleep(0.05)
        peer.sendall(socket.gethostname().encode())
        heard = None
    seen = dict(os.environ, argv=sys.argv[3:], cwd=os.getcwd(), heard=heard)
    seen["rows"] = open(os.path.join(sys.argv[5], "rows")).read()
    json.dump(seen, open(f"{out}/{rank}.json", "w"))
    print("loss" if rank == 0 else "other", 0.5, end="")
"""

# The first node loses its peer, and exits before the node that is at fault.
PEERS = """
    import os, time
    if os.environ["NODE_RANK"] == "0":
        raise RuntimeError("Connection closed by peer")
    while "Connection closed" not in open(os.environ["LABQ_OUT"] + "/../output.log").read():
        time.sleep(0.05)
    import absent_package
"""


def processes_of_runs(bed):
    """The command line of each process that a run has started on any node, by its pid."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"MARKS={bed.marks}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")[:-1]
    return found


def test_one_node_is_the_default_and_other_targets_refuse_more(lab):
    lab.describe("""
        [jobs.a]
        command = "echo {node_rank} of {nodes} ${NODE_RANK:-alone}"
        nodes = 2
    """)
    assert "local is no Slurm cluster" in lab.refusal("run")
    lab.labq("run", "--nodes", "1")
    assert lab.labq("logs", "a.1.0").stdout == "0 of 1 alone\n"
    # A job that has nothing left to start is no obstacle.
    lab.labq("run")
    lab.labq("run", "--name", "b", "-p", "nodes=64", "--", "echo", "{nodes}")
    assert lab.labq("logs", "b.1.0").stdout == "64\n"


@on_slurm
def test_what_cannot_span_nodes_is_refused_before_anything_is_queued(bed):
    alice = bed.alice
    alice.cluster()
    alice.write("scans/rows", "1")
    alice.write("list.json", '["scans/rows"]')
    alice.write("go.sh", "cd .\nmpirun ./a\n")
    staged = "stage = ['scans']\n[data.scans]\npath = 'scans'"
    for keys, reason in {
        "command = 'true'\npack = 2": "`pack`",
        "command = 'cat {inputs}'\neach = 'scans/*'": "`each`",
        "command = 'python3 a.py'\npreload = 'json'": "`preload`",
        "command = 'true'\nsbatch = ['-N 3']": "changes --nodes",
        "command = 'torchrun --standalone a.py'": "remove --standalone",
        "command = 'srun a {node_rank}'": "SLURM_NODEID",
        "command = 'srun a'\nresume = true\nsignal = 'USR1'": "`signal`",
        "command = 'srun a'\nenv.container = 'image'": "container",
        f"command = 'bash go.sh {{data.scans}}'\n{staged}": "own `srun` or `mpirun`",
        "command = 'srun hostname; ./work'": 'launch = "once"',
        f"command = 'ls {{data.scans}}'\n{staged}\nrewrite = 'list.json'": "manifest",
    }.items():
        alice.describe(f"[jobs.a]\ntime = '1m'\nnodes = 2\n{keys}")
        assert reason in alice.refusal("run", "--on", "c")
    assert not bed.queue()


@on_slurm
def test_each_node_starts_the_command_with_the_same_code_values_and_data(bed):
    alice = bed.alice
    alice.cluster("fast = '/var/tmp'")
    alice.variables["API_KEY"] = "hush"
    alice.write("meet.py", MEETING)
    alice.write("scans/rows", "1 2 3")
    alice.describe("""
        [data.scans]
        path = "scans"
        stage = true
        [jobs.a]
        command = "python3 meet.py {node_rank} {out} {nodes} {text} {data.scans}"
        defaults.text = "a 'b' $(touch x)"
        gpus = 1
        cpus = 3
        time = "5m"
        metrics = { loss = '^loss (\\S+)' }
        env.secrets = ["API_KEY"]
        env.activate = "export WHERE=$(hostname)"
        on.c.nodes = 2
    """)
    alice.labq("run", "--on", "c")
    first, second = nodes = [json.loads(alice.saved("a.1.0", f"{rank}.json")) for rank in (0, 1)]
    assert (first["WHERE"], second["WHERE"], first["heard"]) == ("n1", "n2", "n2")
    assert first["cwd"] == second["cwd"] and first["MASTER_PORT"] == second["PET_MASTER_PORT"]
    for rank, seen in enumerate(nodes):
        assert seen["argv"][:2] == ["2", "a 'b' $(touch x)"] and seen["rows"] == "1 2 3"
        assert seen["argv"][2].startswith(f"/var/tmp/labq-alice/cache-{seen['WHERE']}/")
        assert {seen[name] for name in ("NODE_RANK", "PET_NODE_RANK", "SLURM_NODEID")} == {
            str(rank)
        }
        names = ["PET_NNODES", "PET_MASTER_ADDR", "API_KEY", "OMP_NUM_THREADS", "SLURM_NNODES"]
        assert [seen[name] for name in names] == ["2", "n1", "hush", "3", "2"]
        assert seen["CUDA_VISIBLE_DEVICES"] == "0" and "SLURM_NTASKS" not in seen
    log = alice.labq("logs", "a.1.0").stdout.splitlines()
    assert {"[node 0: n1] loss 0.5", "[node 1: n2] other 0.5"} <= set(log)
    assert re.search(r"\b0\.5", alice.labq("results", "a", "-m", "loss").stdout)


@on_slurm
def test_a_failure_ends_all_nodes_and_names_the_one_at_fault(bed):
    alice = bed.alice
    alice.cluster()
    alice.write("peers.py", PEERS)
    alice.describe(f"""
        [jobs.step]
        command = '''if [ {{node_rank}} = 0 ]; then {LASTING}; fi
            until [ -s $MARKS/started ]; do sleep 0.1; done
            sh -c 'echo boom; exit 3'
            echo unreached'''
        [jobs.peer]
        command = "python3 peers.py"
        [jobs.said]
        command = "echo bad {{node_rank}}"
        fail_on = "^bad 1"
    """)
    alice.labq("run", "--on", "c", "--nodes", "2", "--time", "5m", code=1)
    causes = {run: found["cause"] for run, found in alice.runs().items()}
    assert causes["step.1.0"].startswith("on node 1 (n2): exit code 3: boom; the step that failed")
    assert causes["peer.1.0"].startswith("on node 1 (n2): exit code 1: ModuleNotFoundError")
    assert causes["said.1.0"].endswith("[node 1: n2] bad 1")
    assert bed.ended() == ["n1"] and not processes_of_runs(bed)
    why = alice.labq("why", "peer.1.0").stdout
    assert "missing-module: on node 1 (n2)" in why and "install absent_package" in why


@on_slurm
def test_no_process_outlives_a_cancel_or_a_killed_part(bed):
    alice = bed.alice
    alice.cluster()
    options = ["run", "--on", "c", "--nodes", "2", "--time", "5m", "--detach"]
    alice.labq(*options, "--name", "a", "--", LASTING)
    assert {node for _, node in bed.started(2)} == {"n1", "n2"}
    alice.labq("cancel", "a")
    until(lambda: alice.states("a") == ["cancelled"])
    assert sorted(bed.ended()) == ["n1", "n2"] and not processes_of_runs(bed)

    alice.labq(*options, "--name", "b", "--", f"echo $PPID > $MARKS/part-$(hostname); {LASTING}")
    bed.started(4)
    bed.as_root("n2", "kill", "-KILL", (bed.marks / "part-n2").read_text().strip())
    alice.labq("wait", "b", code=1)
    run = alice.runs()["b.1.0"]
    assert run["state"] == "lost" and run["cause"].startswith("on node 1 (n2): ")
    assert not processes_of_runs(bed)


@on_slurm
def test_every_node_is_warned_and_resumes_across_a_time_limit(bed):
    alice = bed.alice
    alice.cluster("max_time = '8s'")
    alice.describe("""
        [jobs.a]
        command = '''echo start $LABQ_ATTEMPT >> {out}/{node_rank}
            [ $LABQ_ATTEMPT = 1 ] || exit 0
            trap 'sleep {node_rank}; echo saved >> {out}/{node_rank}; exit' USR1
            while :; do sleep 0.1; done'''
        nodes = 2
        time = "20s"
        resume = true
        signal = "USR1"
    """)
    alice.labq("run", "--on", "c")
    assert [alice.saved("a.1.0", rank) for rank in "01"] == ["start 1\nsaved\nstart 2\n"] * 2


@on_slurm
def test_a_run_resumes_when_its_second_node_has_lost_power(bed):
    alice = bed.alice
    alice.cluster()
    job = f"[ $LABQ_ATTEMPT = 1 ] || exit 0; {LASTING}"
    options = ["--name", "a", "--nodes", "2", "--time", "5m", "--resume", "--detach"]
    alice.labq("run", "--on", "c", *options, "--", job)
    bed.started(2)
    bed.control("stop", "n2")
    # The controller does so by itself after five minutes.
    bed.as_root("ctl", "scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=off")
    bed.control("start", "n2")
    alice.labq("wait")
    assert alice.runs()["a.1.0"]["attempts"] == 2 and not processes_of_runs(bed)


@on_slurm
def test_a_command_with_its_own_srun_starts_once(bed):
    alice = bed.alice
    alice.cluster()
    alice.write("go.sh", "echo once\nsrun --ntasks-per-node=2 --cpus-per-task=1 hostname\n")
    alice.describe("""
        [jobs.script]
        command = "bash go.sh"
        cpus = 2
        nodes = 2
        [jobs.fails]
        command = '''srun sh -c '[ $SLURM_NODEID = 0 ] && exec sleep 600; echo boom; exit 3' '''
        nodes = 2
        [jobs.unseen]
        command = "python3 -c 'import os, sys; sys.exit(bool(os.system(\\"srun true\\")))'"
        nodes = 2
        [jobs.told]
        command = "python3 -c 'import os; os.system(\\"srun hostname\\")'"
        launch = "once"
        nodes = 2
        [jobs.raw]
        command = "echo once {nodes}; srun hostname"
        sbatch = ["--nodes=2"]
    """)
    said = alice.labq("run", "--on", "c", "--time", "5m", code=1).stderr
    assert "raw use only the first of its --nodes" in said
    lines = lambda run: sorted(alice.labq("logs", run).stdout.splitlines())  # noqa: E731
    assert lines("script.1.0") == ["n1", "n1", "n2", "n2", "once"]
    assert lines("told.1.0") == ["n1", "n2"] and "launch =" in alice.runs()["unseen.1.0"]["cause"]
    assert lines("raw.1.0") == ["n1", "n2", "once 1"]
    assert alice.runs()["fails.1.0"]["cause"] == "task 1 on n2 ended with exit code 3: boom"
    assert not processes_of_runs(bed)


@on_slurm
def test_each_node_starts_its_own_container(bed):
    alice = bed.alice
    alice.cluster()
    alice.describe(f"""
        [jobs.a]
        command = "test -e /inside && echo {{node_rank}} $NODE_RANK $MASTER_ADDR"
        env.container = {{ engine = 'podman', image = '{bed.image()}' }}
        nodes = 2
        time = "5m"
    """)
    alice.labq("run", "--on", "c")
    log = alice.labq("logs", "a.1.0").stdout.splitlines()
    assert {"[node 0: n1] 0 0 n1", "[node 1: n2] 1 1 n1"} <= set(log)


@on_slurm
def test_the_next_run_waits_until_the_parts_of_a_killed_supervisor_are_gone(bed):
    alice = bed.alice
    alice.cluster()
    alice.describe(f"""
        [jobs.a]
        command = '''exec 9> $MARKS/lock-{{node_rank}}; flock -n 9 || exit
            [ {{rep}} = 0 ] || exit 0
            ps -o ppid= -p $(ps -o ppid= -p $PPID) > $MARKS/supervisor-{{node_rank}}
            {LASTING}'''
        nodes = 2
        reps = 2
        time = "5m"
    """)
    alice.labq("run", "--on", "c", "-j", "1", "--detach")
    bed.started(2)
    bed.as_root("n1", "kill", "-KILL", (bed.marks / "supervisor-0").read_text().strip())
    alice.labq("wait", code=1)
    assert alice.states() == ["lost", "done"] and not processes_of_runs(bed)
    assert len({run["slurm_job"] for run in alice.runs().values()}) == 1


@on_slurm
def test_why_has_the_samples_of_every_node(bed):
    alice = bed.alice
    alice.cluster()
    with bed.gpus("n1") as state:
        state["gpus"][0]["utilization.gpu"] = 95
    job = "until [ -e $MARKS/gate ]; do sleep 0.5; done"
    options = ["--name", "a", "--nodes", "2", "--gpus", "1", "--time", "5m", "--detach"]
    alice.labq("run", "--on", "c", *options, "--", job)

    def idle_gpus():
        (run,) = alice.json("why", "a")["runs"]
        return any(cause["code"] == "gpu-idle" for cause in run["causes"]) and run

    def check(run):
        (cause,) = [cause for cause in run["causes"] if cause["code"] == "gpu-idle"]
        assert cause["evidence"].startswith("on node 1, its GPU")
        nodes = [run["usage"], *run["other_nodes"]]
        assert [node["gpus"][0]["percent_busy"] for node in nodes] == [95, 0]

    check(until(idle_gpus))
    bed.open_gate()
    alice.labq("wait")
    check(idle_gpus())
    assert re.search(r"(?s)Node 0, over.*95% busy.*Node 1, over", alice.labq("why", "a").stdout)
