"""Runs that go on from their own files, on this machine."""

from pathlib import Path

import pytest
from harness import kill, until

JOB = """
    [jobs.a]
    command = "sh job.sh"
    resume = true
"""
SCRIPT = "echo {word} >> trail; [ $LABQ_ATTEMPT = 2 ]"


@pytest.mark.parametrize(
    ("choice", "trail", "stale"),
    [
        (["--with-code", "old"], "old\nold\n", "code"),
        (["--with-code", "new"], "old\nnew\n", None),
        (["--afresh"], "new\n", None),
    ],
)
def test_the_user_chooses_the_code_of_a_run_that_resumes(lab, choice, trail, stale):
    lab.describe(JOB)
    lab.write("job.sh", SCRIPT.format(word="old"))
    lab.labq("run", code=1)
    lab.write("job.sh", SCRIPT.format(word="new"))
    assert "a.1.0 can resume, but the code has changed" in lab.refusal("run")
    assert "--with-code" in lab.refusal("run", "--dry-run")

    lab.labq("run", *choice)
    run = lab.runs()["a.1.0"]
    assert (lab.saved("a.1.0", "trail"), run["stale"]) == (trail, stale)
    kept_aside = [path.read_text() for path in Path(run["dir"]).glob("set-aside/**/trail")]
    assert kept_aside == (["old\n"] if choice == ["--afresh"] else [])
    assert not list((lab.root / ".labq/carried").iterdir())


@pytest.mark.parametrize(("trap", "is_sent"), [("EXIT", False), ("USR1", True)])
def test_a_warning_is_not_sent_to_a_shell_that_it_would_kill(lab, trap, is_sent):
    lab.describe(f"""
        [jobs.a]
        command = "trap 'echo trapped' {trap}; while :; do sleep 0.1; done"
        resume = true
        signal = "SIGUSR1"
        time = "2s"
    """)
    lab.labq("run", code=1)
    note = "sent SIGUSR1" if is_sent else "no process handles SIGUSR1"
    assert note in lab.labq("logs").stdout


def test_a_crash_while_its_files_are_moved_leaves_a_run_done(lab):
    """Moving many files takes long enough for the supervisor to be killed in the middle."""
    job = "echo $PPID > $MARKS/started; cd {out}; seq 20000 | xargs touch"
    lab.labq("run", "--name", "a", "--resume", "--detach", "--", job)
    until(
        lambda: (
            next(lab.root.glob(".labq/attempts/*/saves/*"), None)
            or lab.root.joinpath("runs/a").exists()
        )
    )
    kill(int(lab.marked("started")[0]))
    lab.labq("wait")
    run = lab.runs()["a.1.0"]
    assert run["attempts"] == 1 and len(list(Path(run["dir"], "saves").iterdir())) == 20000


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("resume = 'true'", "with no quotes"),
        ("signal = 'USR1'", "add resume = true"),
        ("resume = true\nsignal = 'KILL'", "cannot warn"),
        ("resume = true\nsignal_lead = '1m'", "no signal to send"),
        ("sbatch = ['--array=1-3']", "cannot hand --array"),
        ("sbatch = '--qos=long --exclusive'", "more than one option"),
        ("sbatch = ['\N{EN DASH}qos=long']", "plain dashes"),
    ],
)
def test_mistakes_are_named(lab, lines, complaint):
    lab.describe(f"[jobs.a]\ncommand = 'true'\n{lines}")
    assert complaint in lab.refusal("run")
