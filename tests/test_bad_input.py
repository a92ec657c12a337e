"""Mistakes are named with their next step, and harm nothing."""

import os

import pytest

GOOD = '[jobs.a]\ncommand = """\necho {x} \\\n  > f\necho é >> f\n"""\ngrid = { x = [1] }\n'


@pytest.mark.parametrize(
    ("line", "carets", "advice"),
    [
        ("rpes = 3", "^^^^", "did you mean `reps`?"),
        ("reps = 'three'", "^^^^^^^", "number"),
        ("memory = '8 elephants'", "^^^^^^^^^^^^^", "G"),
        ("after = ['b', 'nothing']", "^^^^^^^^^", "no job named `nothing`"),
        ("grid = { lr = [0.1, 0.10] }", "^^^", "twice"),
        ("grid = { lr = [.1] }", "^", "help"),
        ("time = “2h”", "^", "help"),
    ],
)
def test_a_mistake_gets_its_line_a_caret_and_advice(lab, line, carets, advice):
    lab.describe(f"[jobs.b]\ncommand = 'true'\n[jobs.a]\ncommand = 'true'\n{line}\n")
    message = lab.refusal("run")
    assert "labq.toml:5:" in message and line in message
    assert carets in message and advice in message
    assert os.listdir(lab.root) == ["labq.toml"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_line_ends_and_byte_order_marks_are_fine(lab, encoding):
    (lab.root / "labq.toml").write_bytes(GOOD.replace("\n", "\r\n").encode(encoding))
    lab.labq("run")
    assert lab.saved("a.1.0", "f") == "1\né\n"


def test_another_encoding_is_pointed_out(lab):
    (lab.root / "labq.toml").write_bytes(GOOD.encode("cp1252"))
    message = lab.refusal("run")
    assert "labq.toml:5:" in message and "UTF-8" in message


def test_runs_can_be_seen_while_the_description_is_broken(lab):
    lab.describe(GOOD)
    lab.labq("run")
    lab.describe("[jobs")
    assert lab.states() == ["done"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["run", "trian"], "did you mean `train`?"),
        (["run", "-p", "rl=1"], "did you mean `lr`?"),
        (["run", "-p", "lr"], "lr=0.1,0.01"),
        (["run", "-p", "lr=1", "-p", "lr=2"], "twice"),
        (["run", "--on", "lab"], "no target `lab`"),
        (["run", "-r", "0"], "from 1"),
        (["run", "--name", "../up", "--", "true"], "cannot be the name"),
        (["run", "--link", "/etc", "--", "true"], "inside the project"),
        (["logs", "train.1.0"], "labq status"),
        (["-C", "nowhere", "status"], "nowhere"),
    ],
    ids=str,
)
def test_bad_usage_is_refused(lab, arguments, advice):
    lab.describe("[jobs.train]\ncommand = 'true {lr}'\ngrid = { lr = [1] }")
    assert advice in lab.refusal(*arguments)
    assert os.listdir(lab.root) == ["labq.toml"]


def test_a_near_miss_of_a_placeholder_gets_a_warning(lab):
    result = lab.labq("run", "-p", "rate=1", "--", "echo {rtae} | awk '{print}'")
    assert "did you mean `{rate}`?" in result.stderr and "{print}" not in result.stderr


def test_a_missing_program_is_named(lab):
    assert "cannot start `pyhton`" in lab.labq("run", "--", "pyhton", "x.py", code=1).stderr


def test_a_huge_grid_is_refused_before_it_is_built(lab):
    message = lab.refusal("run", "-p", "a=1..9000000000", "-p", "b=1..500", "--", "true {a} {b}")
    assert "a (9,000,000,000), b (500)" in message and "1,000,000" in message
    assert os.listdir(lab.root) == []


def test_a_huge_snapshot_is_refused_before_it_is_built(lab):
    os.truncate(lab.write("checkpoints/model.pt", ""), 200 << 30)
    message = lab.refusal("run", "--", "true")
    assert "checkpoints/ (200G" in message and ".labqignore" in message
    assert os.listdir(lab.root) == ["checkpoints"]
    lab.write(".labqignore", "checkpoints/")
    lab.labq("run", "--", "true")


def test_an_unreadable_results_folder_is_skipped_and_never_overwritten(lab):
    damaged = lab.write("runs/a/param_001/param2val.yaml", "x: [unclosed")
    lab.write("runs/a/param_001/2020-01-01-00:00:00_num0/precious", "precious")
    lab.describe(GOOD)
    assert "skipping param_001" in lab.labq("run").stderr
    assert list(lab.runs()) == ["a.2.0"]
    assert damaged.read_text() == "x: [unclosed" and len(os.listdir(damaged.parent)) == 2


def test_results_on_a_disk_that_is_away_are_not_missing(lab):
    (lab.folder / "scratch").mkdir()
    (lab.root / "runs").symlink_to("../scratch")
    lab.describe(GOOD)
    lab.labq("run")
    (lab.folder / "scratch").rename(lab.folder / "unmounted")
    assert "mount" in lab.refusal("run")


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["-p", "x=1,", "--", "echo", "{x}"], "comma too many"),
        (["-p", "x=0.1..0.5", "--", "echo", "{x}"], "is text"),
        (["--", "bash", "-c", "false | tee log"], "pipefail"),
    ],
)
def test_likely_slips_get_a_warning(lab, arguments, warning):
    assert warning in lab.labq("run", "--dry-run", *arguments).stderr


def test_a_damaged_ledger_is_readable_and_starts_nothing(lab):
    lab.describe(GOOD)
    lab.labq("run")
    lab.write(".labq/ledger/000001/entry.json", "{")
    assert lab.states() == ["done"]
    assert "entry.json" in lab.labq("run", "-r", "2", code=1).stderr
    assert lab.states() == ["done"]


def test_a_ledger_of_a_later_release_is_left_alone(lab):
    lab.write(".labq/format", "99")
    assert "upgrade labq" in lab.refusal("run", "--", "true")
