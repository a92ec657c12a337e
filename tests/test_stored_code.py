"""Stored code is checked before it is used, and holds what git counts as the project's code."""

import shutil
from pathlib import Path

import pytest
from bed import HELD
from harness import GATED, below, until
from test_code import queue_behind_a_gate
from test_contract import user  # noqa: F401
from test_git_in_runs import commit, git

REPLACE = "find . -name '*.sh' -type f | xargs sed -i s/relu/gelu/"


def test_a_replace_over_the_project_does_not_reach_a_later_submission(lab):
    lab.write("job.sh", "echo relu")
    lab.labq("run", "--name", "a", "-p", "x=1", "--", "sh", "job.sh", "{x}")
    lab.call("sh", "-c", REPLACE)
    lab.write("job.sh", "echo relu")
    lab.labq("run", "--name", "a", "-p", "x=2", "--", "sh", "job.sh", "{x}")
    assert lab.labq("logs", "a.2.0").stdout == "relu\n"


def test_a_write_through_the_pool_does_not_reach_another_snapshot(lab):
    lab.write("job.sh", "echo relu")
    lab.labq("run", "--name", "a", "--", "sh", "job.sh")
    (stored,) = (lab.root / ".labq/snapshots").rglob("job.sh")
    stored.write_text("echo gelu")
    lab.write("other.txt", "")
    lab.labq("run", "--name", "b", "--", "sh", "job.sh")
    assert lab.labq("logs", "b").stdout == "relu\n"


def test_queued_runs_and_replays_get_the_submitted_code_after_a_replace(lab):
    lab.write("job.sh", "echo relu")
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "-d", "--", f"sh job.sh; {GATED}")
    lab.started(1)
    lab.call("sh", "-c", REPLACE)
    lab.open_gate()
    lab.labq("wait")
    assert lab.labq("logs", "a.1.1").stdout == "relu\n"
    lab.call("sh", "-c", REPLACE)
    assert lab.labq("replay", "a.1.1", "--into", lab.folder / "again").stdout == "relu\n"


def test_a_run_fails_when_its_code_is_beyond_repair_and_the_next_submission_mends_it(lab):
    lab.write("job.sh", "echo first")
    queue_behind_a_gate(lab, "sh job.sh || true")
    lab.write("job.sh", "echo second")
    lab.call("find", ".labq/snapshots", "-type", "f", "-delete")
    lab.open_gate()
    lab.labq("wait", code=1)
    assert lab.states("a") == ["failed"] and "is damaged" in lab.runs()["a.1.0"]["cause"]
    lab.labq("run", "--name", "a", "--", "sh job.sh || true")
    assert lab.labq("logs", "a").stdout == "second\n"


def test_a_run_that_resumes_gets_its_code_back_and_keeps_its_own_files(lab):
    lab.write("job.sh", "cat step.txt site.cfg; echo relu; echo 2 > step.txt; test -e $MARKS/gate")
    lab.write("step.txt", "1\n")
    lab.write("site.cfg", "lr=5\n")
    lab.describe("[jobs.a]\ncommand = 'sh job.sh'\nresume = true")
    lab.labq("run", code=1)
    lab.call("sh", "-c", f"cd .labq && {REPLACE} && find carried -name site.cfg -delete")
    lab.open_gate()
    lab.labq("run")
    assert lab.labq("logs", "a").stdout == "2\nlr=5\nrelu\n"


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(b"#" * path.stat().st_size)]
)
def test_a_hosts_damaged_snapshot_is_sent_again(bed, damage):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write("site.cfg", "lr=5\n")
    alice.describe("jobs.a.command = 'cat site.cfg || echo default; : {x}'")
    alice.labq("run", "--on", "lab", "-p", "x=1")
    (snapshots,) = below(bed.home("lab1"), ".labq/snapshots")
    for path in [path for path in snapshots.rglob("*") if path.is_file()]:
        damage(path)
    alice.labq("run", "--on", "lab", "-p", "x=2")
    assert alice.labq("logs", "a.2.0").stdout == "lr=5\n"


def test_code_that_is_edited_in_mid_sweep_is_repaired_on_every_target(bed, user):  # noqa: F811
    user.write("job.sh", "echo relu")
    user.labq(*user.run, "--name", "a", "-r", "4", "-d", "--", f"sh job.sh; {HELD}")
    bed.started(2)
    edited = [path for path in below(bed.folder, "job.sh") if ".labq" in path.parts]
    for path in edited:
        path.write_text("echo gelu")
    bed.open_gate()
    user.labq("wait")
    assert edited and [log["text"] for log in user.json("logs", "a")["logs"]] == ["relu\n"] * 4


def test_what_a_submodule_tracks_is_code_despite_its_ignore_file(lab):
    library = lab.folder / "library"
    (library / "build").mkdir(parents=True)
    (library / ".gitignore").write_text("*.so\nbuild/\n")
    (library / "keep.so").write_text("kept\n")
    (library / "build/table").write_text("table\n")
    git(lab, "init", cwd=library)
    git(lab, "add", "--force", ".", cwd=library)
    git(lab, "commit", "-m", "library", cwd=library)
    git(lab, "init")
    git(lab, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit(lab)
    lab.write("lib/untracked.so", "")
    lab.labq("run", "--name", "a", "--", "cat lib/keep.so lib/build/table; ls lib")
    assert lab.labq("logs", "a").stdout == "kept\ntable\nbuild\nkeep.so\n"


@pytest.mark.parametrize("is_configured", [False, True])
def test_what_only_the_global_ignore_file_names_is_not_stored(lab, is_configured):
    ignore = Path(lab.env["HOME"], "ignored" if is_configured else ".config/git/ignore")
    ignore.parent.mkdir(exist_ok=True)
    ignore.write_text(".env\n/notes/\n*.cfg\n")
    if is_configured:
        git(lab, "config", "--global", "core.excludesFile", "~/ignored")
    for name in [".env", "notes/private", "tracked.cfg", "wanted.cfg", "job.sh"]:
        lab.write(name, "")
    lab.write(".labqignore", "!wanted.cfg")
    git(lab, "init")
    git(lab, "add", "--force", "tracked.cfg")
    lab.labq("run", "--name", "a", "--", "ls", "-A")
    assert lab.labq("logs", "a").stdout.split() == [
        ".git",
        ".labqignore",
        "job.sh",
        "tracked.cfg",
        "wanted.cfg",
    ]


def test_no_copy_of_the_code_is_more_readable_than_the_code(lab):
    lab.write("key.txt", "one").chmod(0o600)
    lab.write("private/list.txt", "two").parent.chmod(0o700)
    lab.write("tool.sh", "true").chmod(0o755)
    lab.labq("run", "--name", "a", "--", "stat -c %a key.txt private private/list.txt tool.sh")
    assert lab.labq("logs", "a").stdout.split() == ["600", "700", "600", "755"]
    stored = [path for path in (lab.root / ".labq/snapshots").rglob("*") if path.is_file()]
    private = [path for path in stored if path.read_bytes() in (b"one", b"two")]
    assert private and {path.stat().st_mode & 0o077 for path in private} == {0}


def test_a_script_that_is_named_by_its_full_path_is_the_submitted_one(lab):
    script = lab.write("job.sh", "echo submitted")
    queue_behind_a_gate(lab, f'sh {script} && sh "{script}"')
    lab.write("job.sh", "echo edited")
    lab.open_gate()
    lab.labq("wait")
    assert lab.labq("logs", "a").stdout == "submitted\n" * 2


def test_gc_keeps_what_a_result_is_repaired_from(lab):
    lab.write("job.sh", "echo relu")
    commit(lab)
    lab.labq("run", "--name", "a", "--", "sh job.sh; git log --format=%s")
    until(lambda: not list((lab.root / ".labq/work").glob("*")))
    lab.labq("gc")
    lab.call("sh", "-c", REPLACE)
    shutil.rmtree(lab.root / ".labq/snapshots/files")
    assert lab.labq("replay", "a", "--into", lab.folder / "again").stdout == "relu\nwork\n"
