"""Real torchrun and Lightning, unedited, on the test bed's two Slurm nodes, and slow faults."""

import json

import harness
import pytest
from bed import on_slurm
from harness import until
from test_nodes import LASTING, processes_of_runs

pytestmark = [pytest.mark.field, on_slurm]

# Fits y = 3x. The second argument says what happens after the tenth step of a first attempt.
TORCH = """
    import json, os, signal, socket, sys
    import torch
    import torch.distributed as dist

    out, then = sys.argv[1:]
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = torch.nn.Linear(1, 1, bias=False)
    first = 0
    if os.path.exists(f"{out}/last.pt"):
        first, weights = torch.load(f"{out}/last.pt")
        model.load_state_dict(weights)
    shared = torch.nn.parallel.DistributedDataParallel(model)
    for step in range(first, 40):
        if step == 10 and os.environ["LABQ_ATTEMPT"] == "1":
            if rank == 0:
                torch.save((step, model.state_dict()), f"{out}/last.pt")
            dist.barrier()
            if then == "fail" and rank == 1:
                raise ValueError("a bad batch")
            if then == "stall":
                print("stalled", rank, file=open(os.environ["MARKS"] + "/started", "a"), flush=True)
                signal.pause()
        x = torch.randn(32, 1)
        shared.zero_grad()
        (shared(x) - 3 * x).square().mean().backward()
        model.weight.data -= 0.1 * model.weight.grad
    result = [socket.gethostname(), dist.get_world_size(), first, model.weight.item()]
    json.dump(result, open(f"{out}/{rank}.json", "w"))
    # While the wrapper holds the group, its threads can outlive Python, and torch then aborts.
    del shared
    dist.destroy_process_group()
"""

LIGHTNING = """
    import json, socket, sys
    import lightning, torch

    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.line = torch.nn.Linear(1, 1, bias=False)

        def training_step(self, x):
            return (self.line(x) - 3 * x).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    out, model = sys.argv[1], Line()
    trainer = lightning.Trainer(
        accelerator="cpu", num_nodes=2, devices=2, max_epochs=4, default_root_dir=out
    )
    trainer.fit(model, torch.utils.data.DataLoader(torch.randn(1280, 1), batch_size=32))
    result = [socket.gethostname(), trainer.world_size, 0, model.line.weight.item()]
    json.dump(result, open(f"{out}/{trainer.global_rank}.json", "w"))
"""


@pytest.fixture
def cluster(bed, field, monkeypatch):
    """Gives alice a cluster whose runs have the field environment."""
    monkeypatch.setattr(harness, "PATIENCE", 600)
    exports = " ".join(f"{name}={value}" for name, value in field.items())
    return lambda *lines: bed.alice.cluster(f"activate = 'export {exports}'", *lines)


def assert_trained(user, run, nodes, first_step=0):
    """Each rank has other data, so the weights are equal only if the ranks have met."""
    results = [json.loads(user.saved(run, f"{rank}.json")) for rank in range(len(nodes))]
    weight = results[0][3]
    assert weight == pytest.approx(3, abs=0.05)
    assert sorted(results) == [[node, len(nodes), first_step, weight] for node in nodes]


def test_torchrun_trains_and_resumes_across_a_time_limit(bed, cluster):
    alice = bed.alice
    cluster("max_time = '45s'")
    alice.write("train.py", TORCH)
    options = ["--on", "c", "--name", "a", "--nodes", "2", "--time", "3m", "--resume"]
    alice.labq("run", *options, "--", "torchrun train.py {out} stall")
    assert alice.runs()["a.1.0"]["attempts"] > 1
    assert_trained(alice, "a.1.0", ["n1", "n2"], first_step=10)


def test_torchrun_leaves_no_process_after_a_cancel_or_a_failure(bed, cluster):
    alice = bed.alice
    cluster()
    alice.write("train.py", TORCH)
    options = ["run", "--on", "c", "--nodes", "2", "--time", "10m"]
    alice.labq(*options, "--name", "a", "--detach", "--", "torchrun train.py {out} stall")
    bed.started(2)
    assert sum("train.py" in words for words in processes_of_runs(bed).values()) == 4
    alice.labq("cancel", "a")
    until(lambda: alice.states("a") == ["cancelled"])
    assert not processes_of_runs(bed)

    alice.labq(*options, "--name", "b", "--", "torchrun train.py {out} fail", code=1)
    cause = alice.runs()["b.1.0"]["cause"]
    assert cause.startswith("on node 1 (n2): ") and cause.endswith("ValueError: a bad batch")
    assert not processes_of_runs(bed)


def test_torchrun_finds_its_peers_under_the_commands_own_srun(bed, cluster):
    alice = bed.alice
    cluster()
    alice.write("train.py", TORCH)
    options = ["--on", "c", "--name", "a", "--nodes", "2", "--time", "10m"]
    alice.labq("run", *options, "--", "srun torchrun train.py {out} finish")
    assert_trained(alice, "a.1.0", ["n1", "n2"])


def test_lightning_trains_with_two_processes_on_each_node(bed, cluster):
    alice = bed.alice
    cluster()
    alice.write("train.py", LIGHTNING)
    options = ["--on", "c", "--name", "a", "--nodes", "2", "--time", "10m"]
    alice.labq("run", *options, "--", "python train.py {out}")
    assert_trained(alice, "a.1.0", ["n1", "n1", "n2", "n2"])


def test_a_node_that_does_not_answer_is_blamed_for_a_lost_peer(bed):
    """labq waits for the silent node for over half a minute."""
    alice = bed.alice
    alice.cluster()
    alice.describe("""
        [jobs.a]
        command = '''if [ {node_rank} = 1 ]; then kill -STOP $PPID; touch {out}/off; sleep 600; fi
            until [ -e {out}/off ]; do sleep 0.1; done
            echo Connection reset by peer; exit 1'''
        nodes = 2
        time = "5m"
    """)
    alice.labq("run", "--on", "c", "--detach")
    until(lambda: alice.states() == ["lost"])
    assert "node 1 (n2): the node has stopped answering" in alice.runs()["a.1.0"]["cause"]
    until(lambda: not processes_of_runs(bed))


def test_parts_end_by_themselves_when_the_supervisor_falls_silent(bed):
    """They wait for half a minute."""
    alice = bed.alice
    alice.cluster()
    job = f"ps -o ppid= -p $(ps -o ppid= -p $PPID) > $MARKS/above-{{node_rank}}; {LASTING}"
    alice.labq("run", "--on", "c", "--nodes", "2", "--time", "5m", "--detach", "--", job)
    bed.started(2)
    supervisor = (bed.marks / "above-0").read_text().strip()
    bed.as_root("n1", "kill", "-STOP", supervisor)
    until(lambda: not processes_of_runs(bed))
    bed.as_root("n1", "kill", "-CONT", supervisor)
    alice.labq("wait", code=1)
    assert alice.states() == ["lost"]
