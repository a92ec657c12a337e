"""A project with a labq home of its own, driven through the real binary."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parent.parent
RELEASES = sorted((CHECKOUT / "tests/data/releases").iterdir())
PATIENCE = int(os.environ.get("LABQ_TEST_PATIENCE", "120"))

# Notes that it has started, with its own and its supervisor's pid, then waits for `open_gate`.
GATED = (
    'echo "$LABQ_RUN $$ $PPID" >> "$MARKS/started"; '
    'until [ -e "$MARKS/gate" ]; do sleep 0.02; done; '
    'echo "$LABQ_RUN" >> "$MARKS/ended"'
)


def until(condition, what=None, patience=0, pause=0.02):
    """Returns the first true value that `condition` gives."""
    deadline = time.monotonic() + max(PATIENCE, patience)
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(pause)
    return value


def below(folder, pattern):
    """The matches at any depth. `rglob` would raise if labq renames a folder as it looks."""
    paths = (Path(at, name) for at, dirs, files in os.walk(folder) for name in dirs + files)
    return [path for path in paths if path.match(pattern)]


def until_found(folder, pattern):
    return until(lambda: below(folder, pattern), f"{pattern} in {folder}")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def kill(*pids):
    # All are stopped first, so that none sees another die.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    until(lambda: not any(map(is_alive, pids)))


def unavailable(reason):
    """For what a developer's machine may lack, and CI must have."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Lab:
    def __init__(self, binary, folder, runtime):
        self.binary = binary
        self.folder = folder
        self.root = folder / "project"
        self.marks = folder / "marks"
        self.root.mkdir()
        self.marks.mkdir()
        tools = [str(binary.parent), os.path.dirname(sys.executable)]
        self.env = {
            "PATH": os.pathsep.join([*tools, os.environ["PATH"]]),
            "HOME": str(folder / "home"),
            "LABQ_HOME": str(folder / "labq-home"),
            "LABQ_RUNTIME_DIR": runtime,
            "MARKS": str(self.marks),
            "LC_ALL": "C.UTF-8",
        }

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def describe(self, text):
        self.write("labq.toml", text)

    def adopt(self, source):
        """Works in a copy of a project."""
        self.root = self.folder / source.name
        shutil.copytree(source, self.root, ignore=shutil.ignore_patterns("runs", ".labq"))

    def wrap(self, command):
        """The command that runs `command` as this user."""
        return command

    def outside(self, path):
        """A path that labq gave, as the test sees it."""
        return path

    def call(self, *command, code=0, cwd=None):
        result = subprocess.run(
            self.wrap(command),
            cwd=cwd or self.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert "panicked" not in result.stderr, result.stderr
        assert code is None or result.returncode == code, result.stdout + result.stderr
        return result

    def labq(self, *args, **options):
        return self.call(self.binary, *args, **options)

    def refusal(self, *args):
        """The message of a command that must be refused, with a next step."""
        message = self.labq(*args, code=2).stderr
        assert "help" in message, message
        return message

    def start(self, *args):
        """Its standard output and error end up in `.output`."""
        output = self.folder / f"output-{time.monotonic_ns()}"
        with output.open("w") as file:
            process = subprocess.Popen(
                self.wrap([self.binary, *args]),
                cwd=self.root,
                env=self.env,
                stdout=file,
                stderr=file,
            )
        process.output = output
        return process

    def json(self, *args):
        end = args.index("--") if "--" in args else len(args)
        return json.loads(self.labq(*args[:end], "--json", *args[end:]).stdout)

    def runs(self, *names):
        return {run["id"]: run for run in self.json("status", *names)["runs"]}

    def states(self, *names):
        return [run["state"] for run in self.runs(*names).values()]

    def saved(self, run, name):
        return (
            (self.outside(Path(self.runs(run)[run]["dir"])) / "saves" / name).read_bytes().decode()
        )

    def agent_pid(self):
        return self.json("agent", "status")["pid"]

    def marked(self, name):
        path = self.marks / name
        return path.read_text().splitlines() if path.exists() else []

    def started(self, at_least=0):
        """The id, the pid and the supervisor's pid of each start of `GATED`."""
        until(lambda: len(self.marked("started")) >= at_least, f"{at_least} starts")
        rows = map(str.split, self.marked("started"))
        return [(run, int(pid), int(parent)) for run, pid, parent in rows]

    def open_gate(self):
        (self.marks / "gate").touch()

    def processes(self):
        """Those that descend from this test's commands, known by its own LABQ_HOME."""
        mark = f"LABQ_HOME={self.env['LABQ_HOME']}".encode()
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in environ.read_bytes().split(b"\0"):
                    found.append(int(environ.parent.name))
        return found

    def kill_everything(self):
        while pids := self.processes():
            kill(*pids)
