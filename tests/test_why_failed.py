"""The cause of a failure, in all places that show one."""

import json
import shutil
import tomllib

import pytest
from bed import on_slurm
from harness import CHECKOUT, until

FAILURES = CHECKOUT / "tests/data/failures"


def causes(lab, *names):
    return {cause["run"]: cause for cause in lab.json("why", *names)["causes"]}


def test_logs_that_no_rule_was_written_from_get_their_codes_and_lines(lab):
    labels = tomllib.loads((FAILURES / "held-out/labels.toml").read_text())
    shutil.copytree(FAILURES / "held-out", lab.root / "logs")
    (lab.root / "logs/labels.toml").unlink()
    endings = {
        name: f"kill -{label['exit'] - 128} $$" if label.get("signal") else f"exit {label['exit']}"
        for name, label in labels.items()
    }
    lab.write("replay.sh", 'ulimit -c 0; cat "logs/$1.log"; eval "$2"')
    jobs = [
        f"jobs.{name}.command = {json.dumps(['sh', 'replay.sh', name, ending])}"
        for name, ending in endings.items()
    ]
    lab.describe("\n".join(jobs))
    lab.labq("run", code=1)

    runs, found = lab.runs(), causes(lab, *labels)
    codes = {name: found[f"{name}.1.0"]["code"] for name in labels}
    # Only the kernel's counter tells who has sent a SIGKILL, and a replay cannot repeat that.
    for name, label in labels.items():
        if label["exit"] == 137 and {codes[name], label["code"]} == {"killed", "out-of-memory"}:
            codes[name] = label["code"]
    with_code = [name for name, label in labels.items() if label["code"] != "failed"]
    with_line = [name for name, label in labels.items() if label["lines"]]
    missed_codes = [name for name in with_code if codes[name] != labels[name]["code"]]
    wrong = [name for name, code in codes.items() if code not in ("failed", labels[name]["code"])]
    missed_lines = [
        name
        for name in with_line
        if not any(piece in runs[f"{name}.1.0"]["cause"] for piece in labels[name]["lines"])
    ]
    score = f"{missed_codes=} of {len(with_code)}, {missed_lines=} of {len(with_line)}, {wrong=}"
    print(score)
    assert not wrong, score
    assert len(missed_codes) <= len(with_code) / 10, score
    assert len(missed_lines) <= len(with_line) / 10, score


def test_the_first_error_shows_behind_a_launcher_and_after_a_signal(lab):
    """Cases A1 and A2."""
    lab.write("abort.py", "import os\nprint('Error: the mesh has a hole', flush=True)\nos.abort()")
    lab.write(
        "launch.py",
        """
        import subprocess, sys
        child = subprocess.run([sys.executable, "-c", "[open('launch.py') for _ in range(999)]"])
        print("removing a temporary file\\n" * 50_000, "=" * 60, flush=True)
        child.check_returncode()
        """,
    )
    lab.describe("""
        jobs.aborts.command = "ulimit -c 0; python3 abort.py"
        jobs.launches.command = "ulimit -n 64; python3 launch.py"
    """)
    shown = [lab.labq("run", code=1).stderr, lab.labq("status").stdout]
    shown.append(lab.labq("why", "aborts", "launches").stdout)
    for text in shown:
        assert "the mesh has a hole" in text and "Too many open files" in text, text
    assert causes(lab, "launches")["launches.1.0"]["code"] == "open-files"


def test_a_missing_file_that_git_ignores_gets_link(lab):
    lab.write(".gitignore", "weights/")
    lab.write("weights/start.bin", "1")
    lab.labq("run", "--name", "a", "--", "python3", "-c", "open('weights/start.bin')", code=1)
    cause = causes(lab)["a.1.0"]
    assert cause["code"] == "missing-file" and 'link = ["weights"]' in cause["advice"]


@on_slurm
def test_a_download_on_a_cluster_is_sent_to_setup(bed):
    bed.alice.cluster()
    # A namespace of its own has no network at all.
    fetch = "import socket; socket.create_connection(('127.0.0.1', 9))"
    job = ["unshare", "--user", "--net", "python3", "-c", fetch]
    bed.alice.labq("run", "--on", "c", "--name", "a", "--", *job, code=1)
    cause = causes(bed.alice)["a.1.0"]
    assert cause["code"] == "no-network" and "`setup`" in cause["advice"], cause


def test_runs_that_fail_alike_are_reported_once_with_what_they_share(lab):
    lab.write(
        "a.py", "import sys\nif sys.argv[1] == 'sgd': raise ValueError(f'step {sys.argv[2]}')"
    )
    grid = ["-p", "optimizer=adam,sgd", "-p", "n=1,2,3,4,5", "-p", "same=1"]
    said = lab.labq(
        "run", "--name", "a", *grid, "--", "python3 a.py {optimizer} {n}", code=1
    ).stderr
    status = lab.labq("status").stdout
    for text in (said, status):
        assert text.count("5 runs failed alike, all with optimizer=sgd (") == 1, text
    assert status.count("ValueError") == 1 and said.count(", like a.") == 4


@pytest.mark.parametrize("resumes", [False, True])
@on_slurm
def test_a_program_that_starts_over_in_each_segment_is_told_so(bed, resumes):
    """Case A4."""
    alice = bed.alice
    alice.cluster("max_time = '3s'")
    first = "$(cat epoch 2>/dev/null || echo 0)" if resumes else "0"
    alice.write(
        "a.sh", f"for n in $(seq {first} 9999); do echo Epoch $n; echo $n > epoch; sleep 0.2; done"
    )
    alice.describe("jobs.a = { command = 'sh a.sh', resume = true, time = '7s' }")
    alice.labq("run", "--on", "c", code=1)
    assert causes(alice)["a.1.0"]["code"] == ("time-limit" if resumes else "not-resuming")


@pytest.mark.field
def test_a_deadlocked_run_is_stalled_and_one_that_reports_is_not(lab):
    """Case A3."""
    deadlock = "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()"
    lab.describe(f"""
        jobs.locked.command = ["python3", "-c", "{deadlock}"]
        jobs.polls.command = "while sleep 5; do echo waiting; done"
    """)
    lab.labq("run", "--detach", "-j", "2")
    until(lambda: lab.runs()["locked.1.0"]["hints"], "a verdict", patience=240, pause=3)
    (cause,) = causes(lab, "locked", "polls").values()
    assert (cause["run"], cause["code"]) == ("locked.1.0", "stalled")
    assert "for 1m" in cause["evidence"] and "python3 waits for a lock" in cause["evidence"]


RANKS = """
    import os, sys, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    if sys.argv[1] == "missing" and dist.get_rank() == 1:
        open("shard-1.bin")
    if sys.argv[1] == "crash" and dist.get_rank() == 1:
        os.kill(os.getpid(), 11)
    if sys.argv[1] == "bug" and dist.get_rank() == 1:
        torch.ones(2, 3) @ torch.ones(2, 3)
    dist.all_reduce(torch.ones(1))
"""

HYDRA = """
    import hydra, torch
    @hydra.main(config_path=".", config_name="config", version_base=None)
    def main(config):
        torch.save(torch.ones(9999), "last.pt")
        open("last.pt", "r+b").truncate(9999)
        torch.load("last.pt")
    main()
"""


@pytest.mark.field
def test_failures_under_real_torchrun_hydra_and_nnunet(lab, field):
    lab.env |= field
    lab.write("ranks.py", RANKS)
    lab.write("app.py", HYDRA)
    lab.write("config.yaml", "lr: 0.1")
    torchrun = "ulimit -c 0; torchrun --nproc-per-node 2 ranks.py"
    folders = "mkdir d; nnUNet_raw=d nnUNet_preprocessed=d nnUNet_results=d"
    expected = {
        f"{torchrun} missing": ("missing-file", "shard-1.bin"),
        f"{torchrun} crash": ("segfault", "failed (exitcode: -11)"),
        f"{torchrun} bug": ("failed", "shapes cannot be multiplied"),
        "python app.py lrr=1": ("bad-arguments", "Could not override 'lrr'"),
        "python app.py": ("corrupt-checkpoint", "OSError: [Errno 22]"),
        f"{folders} nnUNetv2_train 7 2d 0 -device cpu": ("missing-file", "dataset with the ID 7"),
        f"{folders} nnUNetv2_train 7": ("bad-arguments", "arguments are required"),
    }
    commands = enumerate(map(json.dumps, expected))
    lab.describe("\n".join(f"jobs.j{n}.command = {command}" for n, command in commands))
    lab.labq("run", "--detach")
    until(lambda: set(lab.states()) == {"failed"}, "the failures", patience=600, pause=3)
    runs, found = lab.runs(), causes(lab, *lab.runs())
    for n, (code, words) in enumerate(expected.values()):
        run = f"j{n}.1.0"
        assert found[run]["code"] == code and words in runs[run]["cause"], found[run]
