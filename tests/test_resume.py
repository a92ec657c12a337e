"""Runs that go on from their own files, on this machine."""

from pathlib import Path

import pytest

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

    lab.labq("run", *choice)
    run = lab.runs()["a.1.0"]
    assert (lab.saved("a.1.0", "trail"), run["stale"]) == (trail, stale)
    kept_aside = [path.read_text() for path in Path(run["dir"]).glob("set-aside/**/trail")]
    assert kept_aside == (["old\n"] if choice == ["--afresh"] else [])
    assert not list((lab.root / ".labq/carried").iterdir())


def test_a_warning_is_not_sent_to_a_program_that_it_would_kill(lab):
    lab.describe("[jobs.a]\ncommand = 'sleep 2'\nresume = true\nsignal = 'SIGUSR1'\ntime = '3.9s'")
    lab.labq("run")
    assert "no process handles SIGUSR1" in lab.labq("logs").stdout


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
