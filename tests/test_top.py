"""`labq top` in a real terminal, which tmux provides."""

import os
import shlex
import shutil
import subprocess
import tempfile

import pytest
from bed import HELD
from harness import GATED, unavailable, until


class Terminal:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *words, **options):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self.socket, *map(str, words)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options)

    def open(self, lab, width=140, height=40):
        top = shlex.join(map(str, lab.wrap([lab.binary, "top"])))
        size = ["-x", width, "-y", height]
        script = f"{top}; echo ended with $?; exec sleep 999"
        self.tmux("new-session", "-d", *size, "-c", lab.root, "sh", "-c", script, env=lab.env)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, *texts):
        def look():
            self.screen = self.tmux("capture-pane", "-p").stdout
            return all(text in self.screen for text in texts)

        try:
            until(look, texts)
        except AssertionError:
            pytest.fail(f"{texts} not in\n{self.screen}")
        return self.screen


@pytest.fixture
def terminal():
    if not shutil.which("tmux"):
        unavailable("needs tmux")
    with tempfile.TemporaryDirectory(prefix="labq-") as folder:
        terminal = Terminal(f"{folder}/socket")
        yield terminal
        terminal.tmux("kill-server")


def test_it_follows_explains_and_cancels(lab, terminal):
    lab.write(
        "train.sh",
        rf"""
        for step in 1 2 3; do
            echo "{{\"step\": $step, \"acc\": $step, \"loss\": $1}}"
        done >$LABQ_METRICS
        printf 'begun \033]2;hijacked\007\033[31mred\n'
        [ $1 != 3 ] || exec python3 -c 'import absent'
        until [ -e $MARKS/more ]; do sleep 0.1; done; echo one more line
        {GATED}
        """,
    )
    lab.describe("jobs.train = { command = 'sh train.sh {lr}', grid.lr = [1, 2, 3] }")
    terminal.open(lab)
    terminal.shows("There are none", "local:")
    lab.labq("run", "-d", "-j", "3")
    terminal.shows("2 running", "1 failed")
    terminal.press("Home")
    terminal.shows("Log of train.1.0", "begun red", "acc by step", "━━ train.1.0")
    assert "hijacked" not in terminal.tmux("display", "-p", "#{pane_title}").stdout

    (lab.marks / "more").touch()
    terminal.press("m", "a")
    terminal.shows("one more line", "loss by step", "━━ lr=2")
    terminal.press("End", "w")
    terminal.shows("Why train.3.0", "missing-module")

    terminal.press("Up", "c")
    terminal.shows("Cancel train.2.0?")
    terminal.press("n", "Up", "c", "y")
    terminal.shows("1 cancelled")
    assert lab.states() == ["cancelled", "running", "failed"]

    terminal.tmux("resize-window", "-x", 60, "-y", 20)
    lab.open_gate()
    terminal.shows("1 done")
    terminal.press("q")
    assert "Machines" not in terminal.shows("ended with 0")


def test_it_shows_a_hosts_gpus_and_what_runs_there(bed, terminal):
    bed.alice.target(["lab1", "lab2"])
    report = 'echo \'{"step": 1, "loss": 2}\' > $LABQ_METRICS; echo on the host; '
    bed.alice.labq("run", "-d", "--on", "lab:lab1", "--gpus", "1", "--", report + HELD)
    bed.started(1)
    bed.control("stop", "lab2")
    terminal.open(bed.alice)
    terminal.shows("lab:lab1", "alice for", "free", "lab:lab2", "on the host", "loss by step")


def test_it_needs_a_terminal(lab):
    assert "labq status" in lab.refusal("top")
