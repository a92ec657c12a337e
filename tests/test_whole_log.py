"""A log has all that was printed, in order, whatever a program or a crash does."""

import sys

from harness import GATED, kill, until


def test_opening_the_standard_streams_anew_erases_nothing(lab):
    lab.write("reopen.py", "print(1); open('/dev/stdout', 'w').write('2\\n'); print(3)")
    lab.describe(f"""
        [jobs.shell]
        command = '''echo ERROR bad read; echo 1 >&2; echo 2 > /dev/stderr
        echo 3 | tee /dev/stderr; echo 4 > /proc/self/fd/1; seq 5 100000'''
        fail_on = ["ERROR"]
        [jobs.forked]
        command = ["{sys.executable}", "reopen.py"]
        preload = ["json"]
        reps = 2
    """)
    lab.labq("run", "-j", "1", code=1)
    assert "ERROR bad read" in lab.runs()["shell.1.0"]["cause"]
    numbers = [str(number) for number in (1, 2, 3, *range(3, 100001))]
    assert lab.labq("logs", "shell.1.0").stdout.splitlines() == ["ERROR bad read", *numbers]
    assert [lab.labq("logs", f"forked.1.{rep}").stdout for rep in (0, 1)] == ["1\n2\n3\n"] * 2


def test_the_log_of_a_setup_is_whole_too(lab):
    lab.describe("jobs.a = { command = 'true', setup = 'echo one; echo two > /dev/stderr; false' }")
    assert "| one\n  | two" in lab.labq("run", code=1).stderr


def test_a_run_goes_on_logging_when_its_agent_and_supervisor_are_killed(lab):
    lab.labq(
        "run", "--name", "a", "--detach", "--", f"echo before; {GATED}; echo after >/dev/stdout"
    )
    ((_, _, supervisor),) = lab.started(1)
    (log,) = lab.root.glob(".labq/attempts/*/output.log")
    until(lambda: log.read_text() == "before\n")
    kill(lab.agent_pid(), supervisor)
    lab.open_gate()
    until(lambda: not lab.processes())
    assert log.read_text() == "before\nafter\n"
