"""An option or a setting is applied or refused, and never dropped."""

import pytest
from bed import HELD
from harness import GATED, until
from test_results import store


def describe(lab, *lines):
    lab.describe("\n".join(["[jobs.a]", f"command = '''{GATED}'''", "reps = 2", *lines]))


def queue(lab, *options):
    """One run goes, and the other waits."""
    lab.labq("run", "-d", "-j1", *options)
    until(lambda: lab.states() == ["running", "queued"])


def test_every_option_for_runs_that_are_queued_is_applied_or_refused(lab):
    describe(lab, "time = '1d1h'")
    (lab.root / "cache").mkdir()
    queue(lab)
    for option in ["--resume", "--preload=os", "--in-place", "--link=cache"]:
        said = lab.refusal("run", "-d", option, "--cpus=1")
        assert "1 queued run" in said and "labq cancel a --state queued" in said, option
    options = "--cpus=1 --gpus=0 --retries=2 --hide-cores --time=1d1h10m --memory=1M,2M --stall=1h"
    for option in [*options.split(), "--priority=-1", "--max-failures=1", "-j2"]:
        assert "for 1 queued run" in lab.labq("run", "-d", option).stderr, option


def test_repeating_a_command_or_leaving_its_options_out_changes_nothing(lab):
    describe(lab, "memory = '2M'")
    options = ["--memory", "1M", "--retries", "1", "--resume"]
    queue(lab, *options)
    for again in (options, ["--memory", "1024K", "-j1"], []):
        said = lab.labq("run", "-d", *again).stderr
        assert "Nothing to start" in said and "warning" not in said
    assert "now memory 2M (was 1M)" in lab.labq("run", "-d", "--memory", "2M").stderr


def test_an_edit_that_cannot_be_applied_is_refused_for_queued_runs_and_named_for_running_ones(lab):
    describe(lab, "time = '1h'")
    queue(lab)
    describe(lab, "time = '5h'", "fail_on = 'oops'")
    assert "1 queued run without fail_on oops" in lab.refusal("run", "-d")
    lab.labq("cancel", "--state", "queued")
    assert "1 unfinished run without fail_on" in lab.labq("run", "-d", "-r1").stderr
    assert "`labq cancel a`" in lab.refusal("run", "-d", "-r1", "--time", "2h")


@pytest.mark.parametrize(
    ("lines", "target", "name"),
    [
        ("env.vars.CUDA_VISIBLE_DEVICES = '1'", "lab", "CUDA_VISIBLE_DEVICES"),
        ("env.on.lab.vars.CUDA_VISIBLE_DEVICES = 0", "lab", "CUDA_VISIBLE_DEVICES"),
        ("env.activate = 'true; export CUDA_VISIBLE_DEVICES=1'", "lab", "CUDA_VISIBLE_DEVICES"),
        ("gpus = 1\nenv.vars.CUDA_VISIBLE_DEVICES = ''", "local", "CUDA_VISIBLE_DEVICES"),
        ("gpus = 1\nenv.vars.CUDA_VISIBLE_DEVICES = '0'", "c", "CUDA_VISIBLE_DEVICES"),
        ("gpus = 1\nenv.vars.CUDA_DEVICE_ORDER = 'FASTEST_FIRST'", "lab", "CUDA_DEVICE_ORDER"),
        ("env.vars.LABQ_SEED = 7", "local", "LABQ_SEED"),
    ],
)
def test_a_variable_that_labq_would_replace_is_refused(lab, lines, target, name):
    """That happens before any host is asked."""
    targets = "targets = { lab.hosts = ['local'], c.slurm = 'local' }"
    lab.describe(f"{targets}\n[jobs.a]\ncommand = 'true'\n{lines}")
    assert f"a sets {name}, but labq" in lab.refusal("run", "--on", target)
    assert not (lab.root / "runs").exists()


def test_variables_that_labq_leaves_to_the_job_reach_it(lab):
    lab.describe("""
        [jobs.a]
        command = "echo $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS $MKL_NUM_THREADS > {out}/seen"
        cpus = 1
        env = { vars.CUDA_VISIBLE_DEVICES = "3", activate = "export A=1 OMP_NUM_THREADS=7" }
    """)
    lab.labq("run")
    assert lab.saved("a.1.0", "seen") == "3 7 1\n"


def test_an_option_that_nothing_can_take_is_refused(lab):
    lab.describe("[jobs.a]\ncommand = 'cat {inputs}'\neach = '*.txt'")
    lab.write("one.txt", "")
    assert "for a cluster" in lab.refusal("run", "--pack", "2")
    assert "cannot resume" in lab.refusal("run", "--resume")
    assert "no GPU" in lab.refusal("run", "--gpus", "0", "--gpu-model", "a100")
    store(lab, 1, {"x": 1}, [[1]])
    assert "no rows" in lab.refusal("results", "-f", "curves", "--best")


def test_an_option_for_runs_that_are_queued_on_another_target_names_that_target(bed):
    bed.alice.target(["lab1"])
    bed.alice.describe(f"jobs.a = {{ command = '''{HELD}''', reps = 2 }}")
    bed.alice.labq("run", "-d", "--on", "lab", "-j1")
    assert "add --on lab" in bed.alice.refusal("run", "-d", "--priority", "20")
