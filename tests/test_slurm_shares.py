"""What a run gets of a Slurm job: its own share, and all of its time."""

import time

import pytest
from bed import HELD, on_slurm
from harness import PATIENCE

pytestmark = on_slurm

SUBMIT = ["run", "--on", "c", "--name", "a"]


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


@pytest.mark.parametrize(
    ("target", "keys", "srun"),
    [
        ([], "pack = 2", "srun"),
        (["whole_nodes = true", "gpu_option = 'gpus-per-node'"], "", "/usr/bin/srun"),
        ([], "pack = 2", "srun --exclusive -n 1 --gres gpu:1 --gpus-per-node=1"),
        ([], "pack = 2", "srun --time 9 --gres=gpu:4 --ntasks-per-gpu=1"),
    ],
)
def test_runs_that_share_a_job_see_their_own_share_side_by_side(bed, target, keys, srun):
    """Case S04. Then an `srun` by its full path, and one with requests of its own."""
    alice = bed.alice
    alice.cluster(*target)
    alice.write("held.sh", f'env > step; echo "$@" > arguments; {HELD}'.replace("{out}/", ""))
    alice.describe(f"""
        [jobs.a]
        command = "env > own; {srun} sh held.sh --gpus=7 -G"
        gpus = 1
        cpus = 3
        memory = "1G"
        reps = 2
        time = "2h"
        {keys}
    """)
    alice.labq("run", "--on", "c", "--detach")
    assert sorted(gpu for *_, gpu in bed.started(2)) == ["0", "1"] and len(bed.queue()) == 1
    bed.open_gate()
    alice.labq("wait")
    assert len(bed.started()) == 2
    for run, *_, gpu in bed.started():
        assert alice.saved(run, "arguments") == "--gpus=7 -G\n"
        for name in ("own", "step"):
            seen = variables(alice.saved(run, name))
            amounts = {
                k: v for k, v in seen.items() if any(w in k for w in ("CPUS", "GPUS", "MEM_"))
            }
            assert seen["CUDA_VISIBLE_DEVICES"] == amounts.pop("SLURM_JOB_GPUS") == gpu
            assert amounts.pop("SLURM_GPUS_ON_NODE") == "1"
            assert amounts.pop("SLURM_MEM_PER_NODE") == "1024"
            assert amounts["SLURM_CPUS_PER_TASK"] == "3" and set(amounts.values()) == {"3"}, amounts


def test_a_run_may_divide_its_share_among_several_tasks(bed):
    alice = bed.alice
    alice.cluster()
    step = "srun -n 2 -c 1 printenv SLURM_CPUS_PER_TASK CUDA_VISIBLE_DEVICES > seen"
    command = f"echo $CUDA_VISIBLE_DEVICES > own; {step}"
    alice.describe(f"jobs.a = {{ command = '{command}', gpus = 1, cpus = 2, reps = 2, pack = 2 }}")
    alice.labq("run", "--on", "c")
    for run in alice.runs():
        assert alice.saved(run, "seen") == f"1\n{alice.saved(run, 'own')}" * 2


def test_the_time_of_a_suspension_does_not_count(bed):
    """Case S10. The run's own limit is still there afterwards."""
    alice = bed.alice
    alice.cluster()
    limit = 15
    job = f"{HELD}; [ {{rep}} = 0 ] || sleep 600"
    waiting = alice.start(*SUBMIT, "-r", "2", "--time", f"{limit}s", "--", job)
    bed.started(2)
    jobs = ",".join(bed.queue())
    bed.administer(f"scontrol suspend {jobs}")
    # The suspension must outlast the limit.
    time.sleep(limit + 1)
    assert alice.states() == ["running"] * 2
    bed.administer(f"scontrol resume {jobs}")
    bed.open_gate()
    assert waiting.wait(PATIENCE) == 1 and len(bed.ended()) == 2
    assert alice.states() == ["done", "failed"] and f"{limit}s" in alice.runs()["a.1.1"]["cause"]


def test_a_runs_own_task_prolog_runs_within_its_share(bed):
    alice = bed.alice
    alice.cluster()
    alice.write("prolog", "#!/bin/sh\necho export OWN=yes\n")
    (alice.root / "prolog").chmod(0o755)
    step = "srun --task-prolog $PWD/prolog printenv OWN CUDA_VISIBLE_DEVICES SLURM_CPUS_ON_NODE"
    alice.describe(f"""
        [jobs.a]
        command = "echo $CUDA_VISIBLE_DEVICES > own; {step} > seen"
        gpus = 1
        reps = 2
        pack = 2
        sbatch = ["--cpus-per-gpu=2"]
    """)
    alice.labq("run", "--on", "c")
    for run in alice.runs():
        assert alice.saved(run, "seen") == f"yes\n{alice.saved(run, 'own')}2\n"
