"""A small soak, and proof that its checker sees each kind of violation."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import CHECKOUT, unavailable

sys.path.insert(0, str(CHECKOUT / "scripts"))
from soaking import search
from soaking.evidence import Evidence

# One worker makes the evidence for all.
pytestmark = [pytest.mark.xdist_group("soak"), pytest.mark.slow]


@pytest.fixture(scope="module")
def soaked(binary, tmp_path_factory):
    if os.geteuid() != 0:
        unavailable("the test bed needs root")
    folder = tmp_path_factory.mktemp("soak") / "evidence"
    command = [sys.executable, CHECKOUT / "scripts/soak", "--runs", "40", "--seed", "1"]
    result = subprocess.run(
        [*command, "--labq", binary, "--keep", folder], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return folder, result.stdout


def test_no_run_is_lost_or_done_twice_whatever_is_killed(soaked):
    folder, said = soaked
    assert len(list(folder.glob("project/runs/*/*/*/saves/payload"))) == 40
    assert len(re.findall(r" [1-9]\d*", re.search("killed:.*", said)[0])) == 7
    assert len(re.findall(r" [1-9]\d*", re.search("revised:.*", said)[0])) == 4


class Forgery:
    """Edits a copy of the evidence about the run here.1.0."""

    def __init__(self, folder):
        self.marks, self.project = folder / "marks", folder / "project"
        self.token = Evidence(self.marks, self.project).attempts["here.1.0"][-1].token
        (self.result,) = self.project.glob("runs/here/param_001/*_num0")

    def append(self, line):
        self.marks.write_text(f"{self.marks.read_text()}{line}\n")

    def insert(self, word, lines):
        """Before a mark of its last attempt."""
        mark = f"{word} here.1.0 {self.token}"
        self.marks.write_text(self.marks.read_text().replace(mark, f"{lines}\n{mark}"))

    def earlier_attempt(self, *lines, log="began x\n"):
        self.insert("start", "\n".join(["start here.1.0 x spare 77", *lines]))
        (self.project / ".labq/attempts/x").mkdir()
        (self.project / ".labq/attempts/x/output.log").write_text(log)


EXCUSE = "kill supervisor spare 77"
FORGERIES = {
    "nothing but an excused attempt": (None, lambda f: f.earlier_attempt(EXCUSE)),
    "a taken lock": ("overlap", lambda f: f.append(f"overlap here.1.0 {f.token}")),
    "an end after the next start": (
        "overlap",
        lambda f: [f.earlier_attempt(EXCUSE, log="began x\nended x\n"), f.append("end here.1.0 x")],
    ),
    "no folder": ("result", lambda f: f.result.rename(f.project / ".labq/attempts/moved")),
    "two folders": ("result", lambda f: shutil.copytree(f.result, f.result.with_name("b_num0"))),
    "a torn result": ("result", lambda f: os.truncate(f.result / "saves/payload", 4096)),
    "another's result": ("result", lambda f: (f.result / "saves/label").write_text("here.1.0 x\n")),
    "a start after the result": ("again", lambda f: f.insert("start", "home here.1.0")),
    "a start after labq's word": ("again", lambda f: f.insert("start", "status here.1.0 done 1")),
    "an agent's death as the cause": (
        "needless",
        lambda f: f.earlier_attempt("kill agent spare 77", "kill supervisor spare 78"),
    ),
    "an empty log": ("log", lambda f: f.earlier_attempt(EXCUSE, log="")),
    "a cut log": ("log", lambda f: f.earlier_attempt("fail here.1.0 x")),
    "a queued run that vanishes": (
        "dropped",
        lambda f: f.insert("start", "status here.1.0 absent 0"),
    ),
    "a result that labq forgets": ("undone", lambda f: f.append("status here.1.0 queued 1")),
    "a child ahead of its parent": ("early", lambda f: f.append(f"end here.1.0 {f.token}")),
    "a child of another result": (
        "result",
        lambda f: next(f.project.glob("runs/here-child/*/*/saves/parent")).write_text("x\n"),
    ),
    "a child that is blocked for nothing": (
        "dropped",
        lambda f: [
            f.append("plan here-child.1.9"),
            f.append("plan here.1.9"),
            f.append("status here-child.1.9 blocked 0"),
        ],
    ),
    "a run that never came": ("unfinished", lambda f: f.append("plan here.1.99")),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_the_checker_sees_through_forged_evidence(soaked, tmp_path, name):
    forgery = Forgery(shutil.copytree(soaked[0], tmp_path / "copy", symlinks=True))
    expected, forge = FORGERIES[name]
    forge(forgery)
    found = {line.split(":")[0] for line in Evidence(forgery.marks, forgery.project).violations()}
    assert expected in found if expected else not found


@pytest.mark.parametrize(
    ("mark", "budget", "expected"),
    [
        ("start here-search.1.0 7", 5, "draw"),
        ("overlap here-search.1.0 0", 5, "overlap"),
        ("", 6, "budget"),
    ],
)
def test_the_checker_sees_through_a_forged_search(soaked, tmp_path, mark, budget, expected):
    shutil.copy(soaked[0] / search.STATUS, tmp_path)
    (tmp_path / search.MARKS).write_text((soaked[0] / search.MARKS).read_text() + mark)
    assert {line.split(":")[0] for line in search.violations(tmp_path, budget)} == {expected}
