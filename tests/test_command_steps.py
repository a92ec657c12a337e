"""A run is done only if all of its work succeeded: every step, and every process still at work."""

import json
from pathlib import Path

import pytest
from bed import on_slurm
from harness import is_alive, until
from test_containers import environment

CRASH = "python3 -c 'raise SystemExit(3)'"
FAILING = {
    "pipe": f"{CRASH} | gzip > {{out}}/calls.gz",
    "lines": f"{CRASH}\necho finished",
    "chain": f"{CRASH} && echo trained; echo finished",
    "subshell": f"({CRASH}; echo trained) > log; echo finished",
    "substitution": f'echo "loss $({CRASH})" > loss; echo finished',
    "background": f"{CRASH} & wait; echo finished",
    "loop": f"for fold in 1 2; do {CRASH} | head -1; done; echo finished",
    "own-options": f"set -euo pipefail; {CRASH}; echo finished",
}
SOUND = {
    "yes": "yes | head -1",
    "python": "python3 -c 'for i in range(10**8): print(i)' | head -1; echo finished",
    "condition": "if seq 999999 | grep -q 1; then :; else exit 1; fi",
    "excused": f"{CRASH} || true; [ -f nothing ] && exit 1; echo finished",
    "handled": f"{CRASH}; if [ $? != 3 ]; then exit 1; fi",
    "retried": 'for try in 1 2; do python3 -c "exit(2 - $try)" && break; done; echo finished',
    "probed": "ls last.pt 2>/dev/null && RESUME=1; python3 -c 'import x' && X=1; echo finished",
    "lenient": f"set +e; {CRASH}; echo finished",
}


def jobs(commands):
    return "".join(f"jobs.{name}.command = {json.dumps(text)}\n" for name, text in commands.items())


def by_job(lab):
    return {name.split(".")[0]: run for name, run in lab.runs().items()}


def test_a_failed_step_fails_the_run_and_is_named(lab):
    others = {
        "cd": "cd nowhere; echo finished",
        "value": "cat {out}/none | wc; echo finished",
        "no-match": "grep -c x /dev/null > count; echo finished",
    }
    lab.describe(jobs(FAILING | others))
    lab.labq("run", code=1)
    runs = by_job(lab)
    assert {run["state"] for run in runs.values()} == {"failed"}
    for name in FAILING:
        assert "exit code 3" in runs[name]["cause"] and f"`{CRASH}`" in runs[name]["cause"], name
    assert "`cd nowhere`" in runs["cd"]["cause"] and "`cat {out}/none`" in runs["value"]["cause"]
    assert [job for job, run in runs.items() if "add `|| true`" in run["cause"]] == ["no-match"]
    for run in runs.values():
        assert "finished" not in Path(run["dir"], "output.log").read_text().splitlines()


def test_a_step_may_fail_where_the_command_says_so(lab):
    lab.describe(jobs(SOUND) + "jobs.plain = { command = 'false; true', strict = false }")
    lab.labq("run")
    assert lab.states() == ["done"] * (len(SOUND) + 1)


def test_the_steps_of_a_setup_an_activation_and_a_resume_command_count(lab):
    lab.describe(f"""
        jobs.setup = {{ command = "true", setup = "{CRASH} | cat; echo prepared" }}
        jobs.activate = {{ command = "true", env.activate = "export A=$({CRASH})" }}
        jobs.resume = {{ command = "false", resume = "{CRASH}; true", retries = 1 }}
    """)
    for job in ("setup", "activate", "resume"):
        result = lab.labq("run", job, code=None)
        assert result.returncode != 0 and f"`{CRASH}`" in result.stderr, result.stderr


def test_an_imported_script_keeps_the_meaning_that_it_had_under_sbatch(lab):
    lab.write("job.sh", "#!/bin/bash\n#SBATCH -t 5\nfalse | cat\nfalse\necho {port} > said\n")
    lab.describe('jobs.written.command = "false; true"\n')
    lab.labq("import", "job.sh")
    lab.labq("run", code=1)
    states = {job: run["state"] for job, run in by_job(lab).items()}
    assert states == {"job": "done", "written": "failed"}
    assert lab.saved("job.1.0", "said") == "{port}\n"


def test_runs_that_an_earlier_release_submitted_keep_their_meaning(lab):
    gated = 'touch "$MARKS/began"; until [ -e "$MARKS/gate" ]; do sleep 0.02; done'
    commands = jobs({"first": gated, "a": "false; echo {port} > said"})
    lab.describe(commands + "jobs.first.retries = 1\njobs.a.after = 'first'")
    lab.labq("run", "--detach")
    until((lab.marks / "began").exists)
    lab.kill_everything()
    (path,) = lab.root.glob(".labq/ledger/*/entry.json")
    keys = ("strict", "has_port")
    older = lambda table: {key: table[key] for key in table if key not in keys}  # noqa: E731
    path.write_text(json.dumps(json.loads(path.read_text(), object_hook=older)))
    lab.open_gate()
    lab.labq("wait")
    assert lab.saved("a.1.0", "said") == "{port}\n"


UPLOADER = """
    import os, sys, time
    if os.fork() == 0:
        os.setsid()
        os.closerange(0, 100)
        time.sleep(3)
        open(sys.argv[1], "w").write("1\\n")
        os._exit(int(sys.argv[2]))
"""


def test_processes_at_work_finish_and_idle_ones_are_ended(lab):
    lab.write("upload.py", UPLOADER)
    writers = {
        "substituted": "echo 1 > >(sleep 3; sort > {out}/x)",
        "beside": "(sleep 3; echo 1 > x) & true",
        "daemon": "python3 upload.py {out}/x 0",
        "monitor": "while true; do echo 1 > x; sleep 0.1; done & until [ -s x ]; do :; done",
    }
    helpers = {
        "sleep": 'sleep infinity & echo $! >> "$MARKS/helpers"',
        "follow": "touch log; tail -f log | grep loss > losses & true",
        "server": "python3 -m http.server -b 127.0.0.1 {port} > served 2>&1 & true",
    }
    failing = {"late": f"(sleep 1; {CRASH}) & true", "upload": "python3 upload.py {out}/x 4"}
    lab.describe(jobs(writers | helpers | failing))
    lab.labq("run", "-j", "9", code=1)
    runs = by_job(lab)
    assert {job for job, run in runs.items() if run["state"] != "done"} == set(failing)
    assert [lab.saved(f"{job}.1.0", "x") for job in writers] == ["1\n"] * len(writers)
    assert not any(map(is_alive, lab.marked("helpers")))
    assert "ending idle processes" in lab.labq("logs", "server.1.0").stdout
    assert f"`{CRASH}`" in runs["late"]["cause"] and "exit code 4" in runs["upload"]["cause"]


def test_a_writer_that_meets_the_time_limit_leaves_no_done_run(lab):
    lab.labq("run", "--name", "a", "--time", "1s", "--", "(sleep 99; touch x) & true", code=1)
    assert "time limit" in lab.runs()["a.1.0"]["cause"]


@pytest.mark.field
def test_a_writer_that_hangs_fails_the_run_and_one_that_pauses_does_not(lab, old_python):
    hangs = 'python3 -c \'import time; file = open("model", "w"); time.sleep(9999)\' & true'
    idle = "python3 -c 'import time; time.sleep(9999)' > helper.log 2>&1 & true"
    sleeps = '-c \'import time; time.sleep(40); open("x", "w")\' & true'
    pausing = {
        "shell": "(sleep 40; touch x) & true",
        "python": f"python3 {sleeps}",
        "old": f"{old_python} {sleeps}",
    }
    lab.describe(jobs({"hangs": hangs, "idle": idle} | pausing))
    lab.labq("run", "-j", "5", code=1)
    runs = by_job(lab)
    assert "had not finished model" in runs["hangs"]["cause"] and runs["idle"]["state"] == "done"
    assert [lab.saved(f"{job}.1.0", "x") for job in pausing] == [""] * len(pausing)


def test_a_setup_is_over_only_when_its_processes_are(lab):
    lab.describe("""
        jobs.a.setup = '(sleep 1; echo 1 > "$MARKS/made") & true'
        jobs.a.command = 'cat "$MARKS/made"'
    """)
    assert lab.labq("run").returncode == 0 and lab.states() == ["done"]


REMOTE = {
    "pipe": "sh -c 'exit 3' | gzip > x; true",
    "head": "yes | head -1 > x",
    "writer": "(sleep 3; echo y > x) & sleep 86398 & true",
    "daemon": "setsid sh -c 'sleep 3; echo y | cat > x' <&- >&- 2>&- & true",
}


def assert_all_work_counts(user):
    runs = by_job(user)
    assert "`sh -c 'exit 3'`" in runs["pipe"]["cause"]
    for job in ("head", "writer", "daemon"):
        assert runs[job]["state"] == "done" and user.saved(f"{job}.1.0", "x") == "y\n", job


@on_slurm
def test_all_work_counts_on_a_host_and_on_slurm(bed):
    for user, target in ((bed.alice, "lab"), (bed.bob, "c")):
        user.target(["lab1"], "[targets.c]", "slurm = 'login'", "poll = '1s'")
        user.describe(jobs(REMOTE))
        user.labq("run", "--on", target, "--detach")
    for user in (bed.alice, bed.bob):
        user.labq("wait", code=1)
        assert_all_work_counts(user)


@pytest.mark.xdist_group("containers")
def test_all_work_counts_in_containers_that_have_only_sh(bed):
    for user, engine in ((bed.alice, "apptainer"), (bed.bob, "podman")):
        user.target(["lab1"])
        user.describe(environment(bed, engine) + jobs(REMOTE))
        user.labq("run", "-j", "4", code=1)
        assert_all_work_counts(user)
        assert "the program: sleep 86398\n" in user.labq("logs", "writer.1.0").stdout
        assert "labq:" not in user.labq("logs", "daemon.1.0").stdout
    assert bed.bob.call("podman", "ps", "--all", "--quiet").stdout == ""
