"""A cluster that refuses, forgets, lags and loses answers."""

import os
import shutil
import subprocess

import pytest
from bed import HELD, on_slurm
from harness import PATIENCE, below, until

pytestmark = on_slurm

SUBMIT = ["run", "--on", "c", "--name", "a"]

# Hides the end of an attempt from whoever loads it, as a stale NFS cache does: reads miss, and
# writes reach the server.
STALE_CACHE = r"""
    #define _GNU_SOURCE
    #include <dirent.h>
    #include <dlfcn.h>
    #include <errno.h>
    #include <string.h>
    #include <unistd.h>
    #define REAL(name) ((int (*)()) dlsym(RTLD_NEXT, name))
    static int hidden(const char *path) {
        return path && (strstr(path, "0.2") || strstr(path, "0.done") || strstr(path, "/runs/"))
            && access(FLAG, F_OK) == 0 && (errno = ENOENT);
    }
    int open64(const char *p, int f, int m) { return hidden(p) ? -1 : REAL("open64")(p, f, m); }
    int statx(int d, const char *p, int f, unsigned m, void *b) {
        return hidden(p) ? -1 : REAL("statx")(d, p, f, m, b);
    }
    struct dirent64 *readdir64(DIR *dir) {
        struct dirent64 *entry, *(*real)(DIR *) = dlsym(RTLD_NEXT, "readdir64");
        while ((entry = real(dir)) && hidden(entry->d_name)) errno = 0;
        return entry;
    }
"""


@pytest.mark.bed(SLURM=1, ACCT=0, MINJOBAGE=2)
def test_without_accounting_the_record_decides(bed):
    """Field case 8."""
    alice = bed.alice
    alice.cluster()
    alice.labq(*SUBMIT, "-r", "2", "--cpus", "16", "--detach", "--", HELD)
    # Slurm remembers the last element of an array for as long as any other.
    (killed, node, _, _), (spared, *_) = sorted(bed.started(2))
    bed.as_root(node, "sh", "-c", "pkill -STOP -u alice; pkill -KILL -u alice")
    until(lambda: len(bed.slurm("squeue", "-h", "-t", "all")) == 1)
    bed.open_gate()
    until(lambda: not bed.slurm("squeue", "-h", "-t", "all"))
    runs = alice.runs()
    assert (runs[spared]["state"], runs[killed]["state"]) == ("done", "lost")
    assert "gone with no record" in runs[killed]["cause"] and len(bed.started()) == 2


def test_lagging_accounting_and_a_late_record_rerun_nothing(bed):
    """Field cases 9 and 30: squeue has forgotten the job, and sacct says that it runs."""
    alice, flag = bed.alice, bed.marks / "stale"
    alice.cluster()
    forget = f'[ -e {flag} ] || real "$@"'
    bed.wrap_slurm(
        squeue=forget, sacct='echo "$7_0|RUNNING"', sbatch='echo "$1" >> ~/calls; real "$@"'
    )
    library = bed.shared / "stale.so"
    compiler = ["cc", "-shared", "-fPIC", f'-DFLAG="{flag}"', "-xc", "-", "-o", library]
    subprocess.run(compiler, input=STALE_CACHE, text=True, check=True, umask=0o022)
    alice.labq(*SUBMIT, "--retries", "1", "--detach", "--", HELD)
    bed.started(1)
    bed.open_gate()
    until(lambda: not bed.queue())

    flag.touch()
    with (bed.home("login") / ".bashrc").open("a") as start_up:
        start_up.write(f"export LD_PRELOAD={library}\n")
    (closed,) = below(bed.home("login"), "slurm/closed")
    closed.unlink()
    look = closed.parents[3] / "slurm-look.json"
    look.unlink()
    assert alice.states() == ["running"] and look.exists()
    flag.unlink()
    alice.labq("wait")
    assert alice.runs()["a.1.0"]["attempts"] == 1 and bed.ended() == ["a.1.0"]
    assert (bed.home("login") / "calls").read_text().count("--parsable") == 1


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_submission_whose_answer_is_lost_runs_once(bed, is_listed):
    """Field case 11. A job that squeue does not show yet is submitted again."""
    alice = bed.alice
    alice.cluster()
    bed.wrap_slurm(
        sbatch=f"""
            [ $1 = --parsable ] && mkdir ~/dropped 2>/dev/null || {{ real "$@"; exit; }}
            real {"" if is_listed else "--hold"} "$@" > ~/first
            echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1""",
        squeue='real "$@"' + ("" if is_listed else ' | grep -v "^$(cat ~/first || echo x)_"; true'),
    )
    client = alice.start(*SUBMIT, "-r", "2", "--", HELD)
    bed.started(2)
    first = (bed.home("login") / "first").read_text().strip()
    if not is_listed:
        bed.slurm("scontrol", "release", first)
    until(lambda: len(bed.queue()) == 2)
    assert [job.startswith(f"{first}_") for job in bed.queue()] == [is_listed] * 2
    bed.open_gate()
    assert client.wait(PATIENCE) == 0 and sorted(bed.ended()) == ["a.1.0", "a.1.1"]


def test_a_refusal_is_shown_in_the_sites_words_and_any_option_can_be_replaced(bed):
    """Field case 13."""
    alice = bed.alice
    alice.cluster("sbatch = ['--time=2-0']")
    words = "sbatch: error: This job exceeds the maximum walltime of 1 days on testbed."
    assert words in alice.refusal(*SUBMIT, "--", "true")
    alice.cluster("partition = 'nope'")
    assert "invalid partition specified: nope" in alice.refusal(*SUBMIT, "--", "true")
    assert not alice.runs() and not bed.queue()

    alice.cluster("sbatch = { mem-per-cpu = '10M', nodes = false, job-name = 'my #1 \"job\"' }")
    job = ["--memory", "1G", "--", "echo $SLURM_JOB_NAME $SLURM_MEM_PER_CPU > seen"]
    script = alice.labq(*SUBMIT, "--dry-run", *job).stdout
    assert "--mem=" not in script and "--nodes" not in script
    alice.labq(*SUBMIT, *job)
    assert alice.saved("a.1.0", "seen") == 'my #1 "job" 10\n'


def test_a_job_that_leaves_no_log_is_explained(bed):
    """Field case 14. Each node has a /tmp of its own."""
    alice = bed.alice
    alice.cluster("work = '/tmp'")
    message = alice.labq(*SUBMIT, "--", "true", code=1).stderr
    assert "left no log" in message and "the target's `work`" in message
    assert alice.states() == ["failed"]


def test_a_node_on_which_activation_fails_says_so(bed):
    alice = bed.alice
    alice.cluster("activate = '[ $(hostname) = login ] || { echo no such module; false; }'")
    assert "no such module" in alice.labq(*SUBMIT, "-r", "3", "--", "true", code=1).stderr
    assert alice.states() == ["failed"] * 3


@pytest.mark.parametrize(
    "blow", ["kill -KILL $PPID", "kill -KILL $$", "scontrol requeue $SLURM_JOB_ID"]
)
def test_a_worker_that_is_hit_before_it_takes_a_run_costs_no_run(bed, blow):
    """The blow falls during `activate`: on the worker, on its shell, and on the whole Slurm job."""
    alice, mark = bed.alice, bed.marks / "hit"
    once = f"if [ $(hostname) != login ] && mkdir {mark}; then {blow}; sleep 100; fi"
    alice.cluster(f"activate = '{once}'")
    alice.labq(*SUBMIT, "--detach", "--", "true")
    until(mark.exists)
    if "requeue" in blow:
        until(lambda: bed.queue("%T") == ["PENDING"])
        bed.slurm("scontrol", "update", f"job={bed.queue()[0]}", "StartTime=now")
    alice.labq("wait")
    assert alice.runs()["a.1.0"]["attempts"] == 1


def test_a_node_on_which_activation_fails_leaves_the_runs_to_one_that_works(bed):
    alice = bed.alice
    started = f"until [ -s {bed.marks}/started ]; do sleep 0.1; done"
    alice.cluster(f"activate = 'if [ $(hostname) = n2 ]; then {started}; false; fi'", "slots = 2")
    alice.labq(*SUBMIT, "-r", "3", "--cpus", "16", "--time", "1m", "--detach", "--", HELD)
    bed.started(1)
    until(lambda: len(bed.queue()) == 1)
    bed.open_gate()
    alice.labq("wait")
    assert [node for _, node, _, _ in bed.started()] == ["n1"] * 3


@pytest.mark.parametrize("options", [["--resume", "--time", "3h"], ["--time", "1m"]])
def test_what_is_cancelled_with_scancel_stays_cancelled(bed, options):
    """In the second case labq has itself cancelled a spare worker before."""
    alice = bed.alice
    alice.cluster("max_time = '1h'")
    job = f"[ {{rep}} = 0 ] || {{ {HELD}; }}"
    alice.labq(*SUBMIT, *options, "-r", "3", "--cpus", "16", "--detach", "--", job)
    bed.started(2)
    kept = {"None", "JobArrayTaskLimit"}
    until(lambda: alice.states()[0] == "done" and set(bed.queue("%r")) <= kept)
    bed.slurm("scancel", "--me")
    alice.labq("wait", code=1)
    assert alice.states() == ["done", "cancelled", "cancelled"] and len(bed.started()) == 2
    until(lambda: not bed.queue())


def test_one_second_factor_covers_all_commands(bed):
    alice, answers = bed.alice, bed.folder / "log/mfa-answers.log"
    alice.cluster(login="mfa")
    assert "labq login" in alice.labq(*SUBMIT, "--", "true", code=1).stderr
    alice.variables = {"SSH_ASKPASS": bed.folder / "ssh/askpass", "SSH_ASKPASS_REQUIRE": "force"}
    alice.labq("login", "c")
    alice.labq(*SUBMIT, "--detach", "--", f"echo hello; {HELD}")
    bed.started(1)
    assert alice.states() == ["running"] and alice.labq("logs").stdout == "hello\n"
    bed.open_gate()
    until(lambda: not bed.queue())
    alice.labq("fetch")
    assert alice.saved("a.1.0", "host") in ("n1\n", "n2\n")
    assert answers.read_text() == "alice accepted\n"


@pytest.mark.bed()
@pytest.mark.parametrize(
    ("words", "page"),
    [
        ("Access is not allowed because you are not enrolled in Duo.", "multi_factor_auth"),
        ("You do not have access to this cluster.", "me/access_systems"),
    ],
)
def test_a_newcomer_is_sent_to_the_right_page(bed, words, page):
    alice = bed.alice
    alice.cluster("site = 'fir'", login="mfa")
    refusal = f"auth optional pam_echo.so {words}\nauth required pam_deny.so\n"
    (bed.folder / "hosts/mfa/etc/pam.d/sshd").write_text(refusal)
    bed.restart("mfa")
    help_line = alice.labq("login", "c", code=1).stderr.splitlines()[-1]
    assert page in help_line and help_line.count("https://") == 1


def test_a_purged_folder_costs_only_its_own_runs(bed):
    alice = bed.alice
    alice.cluster("[targets.scratch]", "slurm = 'login'", f"work = '{bed.drive}'")
    alice.labq(*SUBMIT, "--detach", "--", HELD)
    alice.labq("run", "--on", "scratch", "--name", "b", "--detach", "--", HELD)
    bed.started(2)
    shutil.rmtree(bed.drive / "labq-alice")
    assert alice.states() == ["running", "unknown"]
    alice.labq("hosts", "--gone", "login")
    assert alice.states() == ["running", "lost"]


def test_a_run_on_a_dead_node_can_be_given_up(bed):
    alice = bed.alice
    alice.cluster()
    alice.labq(*SUBMIT, "--detach", "--", HELD)
    ((_, node, _, _),) = bed.started(1)
    bed.control("stop", node)
    waiting = alice.start("cancel", "a")
    until(lambda: "stopping" in alice.labq("status").stdout)
    (mark,) = below(bed.home("login"), "cancels/0")
    os.utime(mark, (1, 1))
    until(lambda: bed.queue("%T") == ["COMPLETING"])
    alice.labq("cancel", "--force", "a")
    assert waiting.wait(PATIENCE) == 0 and alice.states() == ["cancelled"]


def test_a_run_does_not_outlive_its_killed_worker(bed):
    """Without cgroups, Slurm loses sight of a job's processes once their parent is gone."""
    alice, lock = bed.alice, bed.marks / "lock"
    alice.cluster()
    job = (
        f"exec 9> {lock}; flock -n 9 || echo twice >> $MARKS/ended; "
        "trap 'touch $MARKS/asked' TERM; cut -d' ' -f1,4 /proc/$PPID/stat > $MARKS/keepers; "
        f"echo said; {HELD}"
    )
    command = [*SUBMIT, "--detach", "--", job]
    is_free = lambda: subprocess.run(["flock", "-n", lock, "true"]).returncode == 0  # noqa: E731
    alice.labq(*command)
    for starts, is_supervisor_first in enumerate([False, True], 1):
        node = bed.started(starts)[-1][1]
        supervisor, worker = (bed.marks / "keepers").read_text().split()
        if is_supervisor_first:
            bed.as_root(node, "kill", "-KILL", supervisor)
            until(lambda: is_free() or (bed.marks / "asked").exists())
        # It may have left by now.
        bed.as_root(node, "sh", "-c", f"kill -KILL {worker}; true")
        until(lambda: "starting 1 run" in alice.labq(*command).stderr)
    bed.started(3)
    bed.open_gate()
    alice.labq("wait")
    assert bed.ended() == ["a.1.0"]
    assert (alice.root / ".labq/attempts/a.1.0_s1_a1/output.log").read_text() == "said\n"


def test_what_a_run_saved_is_not_left_behind_unasked(bed):
    alice = bed.alice
    alice.cluster()
    alice.labq(*SUBMIT, "--resume", "--", "false", code=1)
    assert "go on with --on c" in alice.refusal("run", "--name", "a", "--resume", "--", "false")
