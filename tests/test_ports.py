"""Runs that are side by side never meet on a port."""

import sys

import pytest
from bed import on_slurm
from harness import until

# Listens on both of its ports, as TensorBoard and torchrun would, until so many runs do.
LISTEN = """
    import os, socket, sys, time
    marks, port, master = os.environ["MARKS"], sys.argv[1], os.environ["MASTER_PORT"]
    assert (port, master) == (os.environ["LABQ_PORT"], os.environ["PET_MASTER_PORT"])
    servers = [socket.create_server(("127.0.0.1", int(it))) for it in (port, master)]
    open(f"{marks}/port-{port}", "x").close()
    while not os.path.exists(f"{marks}/gate"):
        time.sleep(0.02)
"""


def await_ports(marks, count):
    until(lambda: len(list(marks.glob("port-*"))) == count, f"{count} different ports")
    (marks / "gate").touch()


def test_each_run_has_a_free_port_also_when_it_is_forked(lab):
    lab.write("listen.py", LISTEN)
    lab.env["MASTER_PORT"] = "29500"
    command = f"command = ['{sys.executable}', 'listen.py', '{{port}}'], reps = 2"
    lab.describe(f"jobs.a = {{ {command} }}\njobs.b = {{ {command}, preload = ['json'] }}")
    lab.labq("run", "-j", "4", "--detach")
    await_ports(lab.marks, 4)
    lab.labq("wait")
    assert lab.labq("logs", "b.1.1").stdout == ""


def test_a_port_that_the_job_sets_is_kept(lab):
    command = "command = 'echo $MASTER_PORT $PET_MASTER_PORT > port'"
    lab.describe(f"""
        jobs.variable = {{ {command}, env.vars.MASTER_PORT = "1234" }}
        jobs.activated = {{ {command}, env.activate = "export MASTER_PORT=1234" }}
        jobs.parameter = {{ command = "echo {{port}} > port", defaults.port = "usb" }}
    """)
    lab.labq("run")
    saved = [lab.saved(f"{job}.1.0", "port") for job in ("variable", "activated", "parameter")]
    assert saved == ["1234 1234\n", "1234 1234\n", "usb\n"]


@on_slurm
def test_users_of_one_host_and_packed_runs_have_different_ports(bed):
    # All of the bed's machines share one network.
    for user in (bed.alice, bed.bob):
        user.target(["lab1"], "[targets.c]", "slurm = 'login'", "poll = '1s'")
        user.write("listen.py", LISTEN)
        user.describe("""
            jobs.a.command = "python3 listen.py {port}"
            jobs.packed = { command = "python3 listen.py {port}", reps = 2, pack = 2, time = "5m" }
        """)
        user.labq("run", "a", "--on", "lab", "--detach")
    bed.alice.labq("run", "packed", "--on", "c", "--detach")
    await_ports(bed.marks, 4)
    for user in (bed.alice, bed.bob):
        user.labq("wait")


@pytest.mark.field
def test_two_torchrun_runs_work_side_by_side(lab, field):
    lab.env.update(field)
    lab.write("train.py", "import torch.distributed as d\nd.init_process_group('gloo')\n")
    with (lab.root / "train.py").open("a") as script:
        script.write(
            "import os, time\n"
            "open(os.path.expandvars('$MARKS/port-$MASTER_PORT'), 'x').close()\n"
            "while not os.path.exists(os.path.expandvars('$MARKS/gate')): time.sleep(0.1)\n"
        )
    command = "torchrun --master-addr 127.0.0.1 --nproc-per-node 1 train.py"
    lab.labq("run", "-r", "2", "-j", "2", "--detach", "--", *command.split())
    await_ports(lab.marks, 2)
    lab.labq("wait")
    assert lab.states() == ["done", "done"]
