"""Real Lightning, Hugging Face, Hydra, TensorBoard and Jupyter, unedited, in the field tier."""

import json
import os
import shutil
import socket
import subprocess
import time

import harness
import pytest
from bed import HELD, on_slurm
from harness import CHECKOUT, until
from test_caches_made_by_hand import by_hand
from test_forward import address_of, fetch, said
from test_metric_files import curves

pytestmark = pytest.mark.field
PROGRAMS = CHECKOUT / "tests/programs"


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(harness, "PATIENCE", 900)


@on_slurm
def test_each_gives_a_table_and_a_curve_across_a_time_limit(bed, field):
    alice = bed.alice
    exports = " ".join(f"{name}={value}" for name, value in field.items())
    alice.cluster(f"activate = 'export {exports} PAUSE_AT=2'", "max_time = '2m'")
    alice.adopt(PROGRAMS)
    alice.labq("run", "--on", "c", "--cpus", "1", "--detach")

    # The curves show while the first attempts are still running.
    until(lambda: "loss" in curves(alice, "hydra"))
    assert alice.runs()["hydra.1.0"]["attempts"] == 1
    alice.labq("wait")
    for job, metric, steps in [
        ("lightning", "val_loss", [3, 7, 11, 15]),
        ("transformers", "eval_loss", [4, 8, 12, 16]),
        ("hydra", "loss", [0, 1, 2, 3]),
    ]:
        assert alice.runs()[f"{job}.1.0"]["attempts"] > 1
        assert "Starting epoch 0" not in alice.labq("logs", f"{job}.1.0").stdout
        curve = curves(alice, job)[metric]
        assert list(curve) == steps
        table = alice.labq("results", job, "-m", metric, "--json")
        assert json.loads(table.stdout)["rows"][0]["mean"] == curve[steps[-1]]
        assert "warning" not in table.stderr
        assert len(alice.json("plot", metric, job)["lines"][0]["points"]) == 4


def test_one_line_sweeps_a_lightning_script(lab, field):
    lab.env.update(field)
    lab.adopt(PROGRAMS)
    (lab.root / "labq.toml").unlink()
    grid = ["-p", "lr=0.1,0.001", "-p", "csv=true,false"]
    lab.labq("run", *grid, "--", "python", "with_lightning.py", "{options}")
    rows = lab.json("results", "-m", "val_loss")["rows"]
    assert [row["params"]["lr"] for row in rows] == [0.1, 0.1, 0.001, 0.001]
    assert rows[0]["mean"] == rows[1]["mean"] and all(row["n"] == 1 for row in rows)


def test_values_reach_hydra_as_they_were_meant(lab, field):
    lab.env.update(field)
    lab.adopt(PROGRAMS)
    texts = ["two words", "-x", "007", "1e3", "true", "nan", "a,b", "[x", "a=b", "é", "", "~"]
    texts += ["it's", 'say "x"', "${oc.env:HOME}", r"\${clip}", "back\\", "a\\'b", "$(id)"]
    lab.describe(f"""
        [jobs.a]
        command = "python with_hydra.py {{overrides}} hydra.run.dir={{out}}"
        defaults = {{ note = {json.dumps([texts, [1, -1e-5, False]], ensure_ascii=False)} }}
    """)
    lab.labq("run", "-p", "clip=None", "-p", "optimizer.lr=1e-3")
    assert json.loads(lab.saved("a.1.0", "seen.json")) == {
        "optimizer": {"lr": 0.001},
        "clip": None,
        "note": [texts, [1, -1e-5, False]],
    }


def test_init_writes_a_job_that_real_hydra_runs(lab, field):
    lab.env.update(field)
    for name in ("with_hydra.py", "hydra_config.yaml", "pause.py"):
        lab.write(name, (PROGRAMS / name).read_text())
    assert "uses Hydra" in lab.labq("init").stderr
    lab.labq("run", "-p", "optimizer.lr=0.1,0.2")
    assert "Best: optimizer.lr=0.2" in lab.labq("results").stdout


@on_slurm
def test_real_tensorboard_on_a_compute_node_reaches_the_laptop(bed, field):
    alice = bed.alice
    exports = " ".join(f"{name}={value}" for name, value in field.items())
    alice.cluster(f"activate = 'export {exports}'")
    alice.adopt(PROGRAMS)
    alice.describe("""
        [jobs.a]
        command = '''
            tensorboard --logdir {out} --port {port} & python with_hydra.py hydra.run.dir={out}
            until [ -e $MARKS/gate ]; do sleep 0.1; done'''
        time = "15m"
    """)
    alice.labq("run", "--on", "c", "--detach")
    until(lambda: "Press CTRL+C" in alice.labq("logs", "a.1.0", code=None).stdout)
    forward = alice.start("forward", "a.1.0")
    tags = address_of(forward) + "data/plugin/scalars/tags"
    until(lambda: b'"loss"' in fetch(tags))
    bed.open_gate()
    alice.labq("wait")
    assert forward.wait(harness.PATIENCE) == 0 and alice.states() == ["done"]


# Has a new kernel evaluate the name of its machine, as a notebook does.
ASK_KERNEL = """
import json, sys, urllib.request, websocket
kernels = sys.argv[1] + "api/kernels"
kernel = json.load(urllib.request.urlopen(kernels + "?token=secret", b"{}"))["id"]
channel = websocket.create_connection(f"ws{kernels[4:]}/{kernel}/channels?token=secret")
header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "version": "5.3"}
content = {"code": "import socket; print(socket.gethostname())", "silent": False}
request = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
channel.send(json.dumps(request | {"channel": "shell"}))
while (answer := json.loads(channel.recv()))["msg_type"] != "stream":
    pass
print(answer["content"]["text"].strip())
urllib.request.urlopen(sys.argv[1] + "api/shutdown?token=secret", b"")
"""


@on_slurm
def test_real_jupyter_runs_a_cell_on_a_compute_node(bed):
    programs = (CHECKOUT / "target/test-tools/jupyter/bin").resolve()
    alice = bed.alice
    alice.cluster(f"activate = 'export PATH={programs}:$PATH JUPYTER_TOKEN=secret'")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        # The bed's machines share one loopback, so the two ends need different ports.
        port = str(taken.getsockname()[1])
        jupyter = f"{HELD}; jupyter lab --no-browser --port {port}"
        options = ["--on", "c", "--gpus", "0", "--port", port]
        shell = alice.start("shell", *options, "--", "sh", "-c", jupyter)
        address = address_of(shell)
    bed.open_gate()
    said(shell, "is running at")
    assert b"JupyterLab" in fetch(address + "lab?token=secret")
    nodes = bed.queue("%N")
    ask = [programs / "python", "-c", ASK_KERNEL, address]
    assert (
        subprocess.check_output(ask, env={}, text=True, timeout=harness.PATIENCE).split() == nodes
    )
    assert shell.wait(harness.PATIENCE) == 0
    until(lambda: not bed.queue())


MEMORISING = """
import os, joblib, steps
memory = joblib.Memory(os.path.expanduser("~/memo"))
@memory.cache
def first():
    return next(steps.generate())["x"]
open(os.environ["LABQ_OUT"] + "/seen", "w").write(str(first()))
"""
MAPPING = """
import os, datasets, steps
rows = datasets.Dataset.{source}
open(os.environ["LABQ_OUT"] + "/seen", "w").write(str(rows[0]["x"]))
"""
STEPS = "def scale(row): return {'x': 2}\ndef generate(): yield {'x': 2}\n"


@pytest.mark.parametrize(
    "source", ["from_csv('a.csv').map(steps.scale)", "from_generator(steps.generate)"]
)
def test_what_datasets_has_computed_with_an_old_function_reaches_no_new_run(lab, field, source):
    lab.env.update(field)
    (table := lab.folder / "home/a.csv").write_text("x\n1\n")
    lab.write("a.py", MAPPING.format(source=source.replace("a.csv", str(table))))
    lab.write("steps.py", STEPS)
    lab.describe("jobs.a.command = 'python a.py'")
    lab.labq("run")
    lab.write("steps.py", STEPS.replace("2", "30"))
    said = lab.refusal("run", "--rerun", "stale")
    (cache,) = (path for path in lab.folder.rglob("*.arrow") if str(path) in said)
    shutil.rmtree(cache.parent)
    lab.labq("run", "--rerun", "stale")
    assert lab.saved("a.1.0", "seen") == "30"


@pytest.mark.parametrize(
    ("program", "cache"),
    [
        (MAPPING.format(source="from_csv('a.csv').map(steps.scale)"), "cache-*.arrow"),
        (MAPPING.format(source="from_generator(steps.generate)"), "generator-train.arrow"),
        (MEMORISING, "output.pkl"),
    ],
    ids=["map", "from_generator", "joblib"],
)
def test_what_a_library_has_kept_from_a_trial_by_hand_reaches_no_run(lab, field, program, cache):
    lab.env.update(field)
    (table := lab.folder / "home/a.csv").write_text("x\n1\n")
    lab.write("a.py", program.replace("a.csv", str(table)))
    lab.write("steps.py", STEPS)
    lab.describe("jobs.a.command = 'python a.py'")
    by_hand(lab, "python", "a.py")
    lab.write("steps.py", STEPS.replace("2", "30"))
    os.utime(lab.root / "steps.py", (time.time() + 60,) * 2)
    (cache,) = (lab.folder / "home").rglob(cache)
    assert str(cache) in lab.refusal("run")
    shutil.rmtree(cache.parent)
    lab.labq("run")
    assert lab.saved("a.1.0", "seen") == "30"


EVALUATES_EACH_EPOCH = """
import torch
from torch.utils.tensorboard import SummaryWriter
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

rows = [{"input_ids": torch.tensor([n % 8]), "labels": n % 2} for n in range(32)]
config = BertConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
settings = TrainingArguments("out", learning_rate=0.05, eval_strategy="epoch")
trainer = Trainer(BertForSequenceClassification(config), settings, None, rows, rows)
trainer.train()
with SummaryWriter() as writer:
    for entry in trainer.state.log_history[:-1]:
        writer.add_scalar("without_steps", entry["eval_loss"])
"""


def test_the_trainers_default_saving_and_scalars_without_steps_lose_no_value(lab, field):
    lab.env.update(field)
    lab.write("train.py", EVALUATES_EACH_EPOCH)
    lab.labq("run", "--", "python", "train.py")
    found = curves(lab)
    assert list(found["eval_loss"]) == [4, 8, 12]
    own = list(found["without_steps"].values())
    assert list(found["eval_loss"].values()) == pytest.approx(own, rel=1e-3)
