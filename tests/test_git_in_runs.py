"""Git in a run finds the run's own copy at the submitted commit, and never the live project."""

import json
import os
from pathlib import Path

from bed import HELD
from test_code import queue_behind_a_gate
from test_contract import user  # noqa: F401
from test_environments import files_with, record

AUTHOR = ["-c", "user.name=Ada", "-c", "user.email=ada@example.invalid"]


def git(lab, *words, **options):
    return lab.call("git", *AUTHOR, *words, **options).stdout.strip()


def commit(lab, **options):
    git(lab, "init", **options)
    git(lab, "add", ".", **options)
    git(lab, "commit", "--allow-empty", "-m", "work", **options)
    return git(lab, "rev-parse", "HEAD", **options)


def test_the_top_is_the_copy_and_head_the_submitted_commit(bed, user):  # noqa: F811
    user.write("conf", "committed\n")
    user.write(".gitignore", "runs\n")
    commit(user)
    git(user, "tag", "--annotate", "-m", "first", "v1")
    head = commit(user)
    user.write("conf", "submitted\n")
    questions = (
        "git rev-parse HEAD; git branch --show-current; git describe --dirty; git status -s; "
        "git show HEAD:conf; cat $(git rev-parse --show-toplevel)/conf"
    )
    expected = user.call("sh", "-c", questions).stdout
    job = f"{HELD}; {questions}; git reset -q --hard; git clean -qfdx"
    user.labq(*user.run, "--name", "a", "-r", "3", "--detach", "--", job)
    user.write("conf", "later\n")
    commit(user)
    user.write("conf", "uncommitted\n")
    bed.open_gate()
    user.labq("wait")
    assert [log["text"] for log in user.json("logs", "a")["logs"]] == [expected] * 3
    assert (user.root / "conf").read_text() == "uncommitted\n"
    code = record(user, "a.1.2")["code"]
    assert (code["git_commit"], code["git_dirty"]) == (head, True)


def test_a_record_says_whether_the_code_was_that_of_the_commit(lab):
    def is_dirty(name):
        lab.labq("run", "--name", name, "--", "git", "status", "--porcelain")
        return record(lab, f"{name}.1.0")["code"]["git_dirty"], lab.labq("logs", name).stdout

    lab.write(".gitignore", "data/\n")
    lab.write("data/scan", "")
    lab.write("large.bin", "x" * 2_000_000)
    commit(lab)
    assert is_dirty("first") == is_dirty("again") == (False, "")
    lab.write("new.py", "")
    assert is_dirty("untracked") == (True, "?? new.py\n")


def test_what_a_run_does_to_git_reaches_no_other_run_and_no_result(lab):
    head = commit(lab)
    git(lab, "remote", "add", "origin", "https://ada:hush-hush@example.invalid/p.git")
    job = f"git rev-parse HEAD; git {' '.join(AUTHOR)} commit -q --allow-empty -m x; git remote -v"
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--", job)
    first, second = (log["text"] for log in lab.json("logs", "a")["logs"])
    assert first == second and head in first and "https://example.invalid/p.git" in first
    assert git(lab, "rev-parse", "HEAD") == head
    assert not list((lab.root / "runs").rglob(".git"))
    assert not files_with("hush-hush", lab.root / ".labq", lab.root / "runs")


def test_a_project_in_a_subfolder_of_a_repository_is_the_top_for_its_runs(lab):
    inner = lab.write("study/labq.toml", "").parent
    lab.write("study/conf", "one\n")
    lab.write("thesis.txt", "committed\n")
    head = commit(lab)
    lab.write("thesis.txt", "uncommitted\n")
    job = "git rev-parse HEAD; git status -s; git reset -q --hard; ls $(git rev-parse --show-cdup)."
    lab.labq("run", "--name", "a", "--", job, cwd=inner)
    assert lab.labq("logs", "a", cwd=inner).stdout.split() == [head, "conf", "labq.toml"]
    assert (lab.root / "thesis.txt").read_text() == "uncommitted\n"


def test_a_submission_from_a_git_hook_leaves_the_repository_alone(lab):
    lab.write("conf", "committed\n")
    commit(lab)
    lab.write("conf", "uncommitted\n")
    lab.env |= {"GIT_DIR": str(lab.root / ".git"), "GIT_WORK_TREE": str(lab.root)}
    lab.labq("run", "--", "git", "reset", "--hard")
    assert (lab.root / "conf").read_text() == "uncommitted\n"


def test_git_finds_nothing_where_the_project_is_no_part_of_a_repository(lab):
    (lab.folder / "notes").write_text("committed\n")
    git(lab, "init", cwd=lab.folder)
    git(lab, "add", "notes", cwd=lab.folder)
    git(lab, "commit", "-m", "notes", cwd=lab.folder)
    (lab.folder / "notes").write_text("uncommitted\n")
    lab.labq("run", "--", "git", "reset", "--hard", code=1)
    assert (lab.folder / "notes").read_text() == "uncommitted\n"


def test_a_search_upwards_for_a_marker_never_ends_in_the_live_project(lab):
    lab.write(".gitignore", ".project-root\n")
    lab.write(".project-root", "")
    lab.write("conf", "submitted")
    lab.write(
        "src/job.py",
        """
        import json, pathlib
        above = pathlib.Path(__file__).resolve().parents
        tops = [next(p for p in above if (p / m).exists()) for m in (".git", ".project-root")]
        print(json.dumps([(tops[0] / "conf").read_text(), str(tops[1])]))
        """,
    )
    commit(lab)
    queue_behind_a_gate(lab, "python3", "src/job.py")
    lab.write("conf", "edited")
    lab.open_gate()
    lab.labq("wait")
    conf, top = json.loads(lab.labq("logs", "a").stdout)
    assert conf == "submitted" and Path(top) != lab.root


def test_a_run_that_resumes_has_git_at_each_attempt_and_none_in_its_result(lab):
    lab.describe("[jobs.a]\ncommand = 'git rev-parse HEAD; test -e $MARKS/gate'\nresume = true")
    head = commit(lab)
    lab.labq("run", code=1)
    lab.open_gate()
    lab.labq("run")
    assert lab.labq("logs", "a").stdout == f"{head}\n"
    assert os.listdir(Path(lab.runs()["a.1.0"]["dir"], "saves")) == []


def test_git_finds_no_live_project_from_out_or_from_a_linked_folder(lab):
    lab.write(".gitignore", "data/")
    lab.write("data/x", "")
    lab.write("conf", "committed")
    commit(lab)
    lab.write("conf", "uncommitted")
    for folder in ("data", "{out}"):
        said = lab.labq("run", "--", f"cd {folder} && git reset --hard", code=1).stderr
        assert "not a git repository" in said
    assert (lab.root / "conf").read_text() == "uncommitted"
