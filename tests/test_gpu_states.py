"""Which GPUs are free, and which can be used at all. They are those of a stand-in nvidia-smi."""

import json
import os

import pytest
from harness import CHECKOUT, GATED, until

TOOL = CHECKOUT / "tests/testbed/nvidia-smi"
MPS = {"pid": 1, "used_memory": 30, "process_name": "nvidia-cuda-mps-server"}
EDITOR = "/usr/share/code/code --type=gpu-process --user-data-dir=/home/a/b,c"
UNIFIED = {"memory.total": "[N/A]", "memory.used": "[N/A]"}
NOTING = f'echo $CUDA_VISIBLE_DEVICES >> "$MARKS/cards"; {GATED}'


def give_gpus(lab, *changes, driver="535.1"):
    """Gives the machine a GPU of 12G for each of these changes to an idle one."""
    cards = ["TITAN V:12288:7.0"] * len(changes)
    host = json.loads(lab.call(TOOL, "--describe", driver, *cards).stdout)
    for gpu, change in zip(host["gpus"], changes, strict=True):
        gpu.update(change)
    path = lab.folder / "gpus.json"
    path.write_text(json.dumps(host))
    lab.env |= {"PATH": f"{TOOL.parent}{os.pathsep}{lab.env['PATH']}", "TESTBED_GPUS": str(path)}
    return host


def start(lab, runs, *options):
    job = ["--name", "a", "-r", str(runs), "-j", str(runs), "--gpus", "1", *options]
    lab.labq("run", *job, "--detach", "--", NOTING)


def test_an_idle_mps_server_and_a_large_desktop_leave_a_gpu_free(lab):
    """S17."""
    editor = {"pid": 2, "used_memory": 5000, "process_name": EDITOR}
    free = [
        {"apps": [MPS], "memory.used": 40},
        {"memory.used": 2048, "utilization.gpu": 9},
        {"apps": [editor], "memory.used": 5600, "utilization.gpu": 50},
    ]
    taken = [
        {"apps": [MPS], "memory.used": 900, "utilization.gpu": 80},
        {"apps": [MPS, {"pid": 3, "used_memory": 400}], "memory.used": 440},
        {"memory.used": 2048, "utilization.gpu": 95},
        {"memory.used": 9000},
        {**UNIFIED, "apps": [{"pid": 3, "used_memory": 400}]},
    ]
    give_gpus(lab, *free, *taken)
    start(lab, 4)
    lab.started(3)
    until(lambda: "5 in use outside labq" in "".join(lab.json("status")["waiting"]))
    assert sorted(lab.marked("cards")) == ["0", "1", "2"]


def test_a_gpu_with_unified_memory_has_that_of_the_machine(lab):
    """S17."""
    give_gpus(lab, UNIFIED)
    (host,) = lab.json("hosts")["hosts"]
    assert host["gpus"][0]["memory"] == host["memory"]
    lab.labq("run", "--gpu-memory", "1G", "--", "true")
    lab.refusal("run", "--gpu-memory", "100T", "--", "false")


@pytest.mark.parametrize(
    ("change", "cause", "driver"),
    [
        ({"compute_mode": "Prohibited"}, "Prohibited", "535.1"),
        ({"compute_mode": "Prohibited"}, "Prohibited", "430.50"),
        ({"mig.mode.current": "Enabled", "utilization.gpu": "[N/A]"}, "MIG", "535.1"),
        ({"lost": True}, "does not answer", "535.1"),
        ({"lost": True}, "does not answer", "430.50"),
        ({**UNIFIED, "compute_mode": "[GPU requires reset]"}, "does not answer", "535.1"),
    ],
    ids=range(6),
)
def test_only_usable_gpus_are_leased_and_all_of_those(lab, change, cause, driver):
    """S18."""
    busy = {"apps": [{"pid": 1, "used_memory": 400}]}
    exclusive = {"compute_mode": "Exclusive_Process"}
    gpus = give_gpus(lab, exclusive, change, {}, busy, driver=driver)["gpus"]
    (host,) = lab.json("hosts")["hosts"]
    assert host["state"] == "ok" and cause in "".join(host["warnings"])
    start(lab, 3)
    lab.started(2)
    until(lambda: cause in "".join(lab.json("status")["waiting"]))
    # CUDA may not count a lost GPU, so one that comes after it is named by its UUID.
    assert sorted(lab.marked("cards")) == ["0", gpus[2]["uuid"] if "answer" in cause else "2"]

    give_gpus(lab, change, driver=driver)
    assert cause in lab.labq("run", "--gpus", "1", "--", "true", code=1).stderr


def test_a_sweep_goes_on_with_the_gpus_that_are_left(lab):
    """S18."""
    host = give_gpus(lab, {}, {})
    job = ["--name", "a", "-r", "2", "-j", "1", "--gpus", "1", "--detach"]
    lab.labq("run", *job, "--", f"{NOTING}; sleep 0.6")
    lab.started(1)
    host["gpus"][0]["lost"] = True
    lab.write("new.json", json.dumps(host)).rename(lab.env["TESTBED_GPUS"])
    lab.open_gate()
    lab.labq("wait")
    assert lab.marked("cards") == ["0", host["gpus"][1]["uuid"]]
