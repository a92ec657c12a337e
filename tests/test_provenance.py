"""A result is known by all that it was made from, and by nothing that it could not have seen."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import GATED, until
from test_contract import user  # noqa: F401

PROJECT = """
    [data.scans]
    path = "v1"
    [jobs.reads_set]
    command = "cat {data.scans}/x"
    [jobs.reads_ignored]
    command = "cat data/labels"
    [jobs.reads_documents]
    command = "python read.py mask.png"
    [jobs.batches]
    each = "in/*.txt"
    command = "cat {inputs}"
    [jobs.activated]
    command = "echo $V"
    env.activate = "export V=1"
"""


def stale(lab, *names):
    return {name: run["stale"] for name, run in lab.runs(*names).items() if run["stale"]}


def edit(lab, old, new, name="labq.toml"):
    path = lab.root / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def rows(lab, *options):
    found = lab.json("results", *options)["rows"]
    return sorted((row["version"], *row["params"].values(), row["n"], row["mean"]) for row in found)


def record(lab, run):
    return json.loads(lab.outside(Path(lab.runs()[run]["dir"], "run.json")).read_text())


@pytest.fixture
def project(lab):
    for name in (
        "v1/x",
        "data/labels",
        "in/a.txt",
        "in/b.txt",
        "prompt.md",
        "mask.png",
        "notes.md",
    ):
        lab.write(name, "1\n")
    lab.write("v2/x", "2\n")
    lab.write(".gitignore", "v1\nv2\ndata\n")
    lab.write("read.py", "import sys\nprint(open('prompt.md').read(), open(sys.argv[1]).read())")
    lab.describe(PROJECT)
    lab.labq("run")
    assert stale(lab) == {}
    return lab


def test_each_change_marks_the_runs_that_could_see_it_until_it_is_undone(project):
    everything = dict.fromkeys(project.runs(), "code")
    for name, marked, named in [
        ("v1/x", {"reads_set.1.0": "data"}, "{data.scans}/x"),
        # Every run has the link, and a library may open it unasked.
        ("data/labels", dict.fromkeys(everything, "data"), "data/labels"),
        ("in/b.txt", {"batches.2.0": "data"}, "in/b.txt"),
        ("mask.png", {"reads_documents.1.0": "code"}, "mask.png"),
        # All jobs share the programs, and any of them might run the one that names it.
        ("prompt.md", everything, "prompt.md"),
    ]:
        project.write(name, "9\n")
        assert stale(project) == marked, name
        assert f"Changed since: {named}." in project.labq("status").stderr
        project.write(name, "1\n")
        assert stale(project) == {}, name

    edit(project, '"v1"', '"v2"')
    edit(project, "V=1", "V=2")
    assert stale(project) == {"reads_set.1.0": "data", "activated.1.0": "environment"}
    project.labq("run", "--rerun", "stale")
    assert project.labq("logs", "reads_set").stdout == project.labq("logs", "activated").stdout
    assert stale(project) == {} and len(project.json("trash")["runs"]) == 2


def test_what_no_run_could_have_seen_marks_nothing(project):
    project.write("loss.py", "print('a script that draws')")
    project.labq("accept")
    save = "labq status > table.txt; labq status --json > runs.json; labq status > table"
    project.call("sh", "-c", save)
    project.write("notes.md", "It works.")
    project.write("figures/loss.png", "a picture")
    project.write("in/c.txt", "one more input")
    project.write("data/.DS_Store", "left by a Mac")
    project.call("touch", "read.py", "v1/x", "data/labels", "in/a.txt")
    assert stale(project) == {}

    project.call("sh", "-c", "rm -r v2; cp -r v1 v2")
    edit(project, '"v1"', '"v2"')
    assert stale(project) == {}
    project.call("sh", "-c", "rm -r v2 data/*")
    assert stale(project) == {}, "data that is not mounted makes no result wrong"


def test_saved_tables_plots_and_reports_mark_nothing_though_the_program_has_such_patterns(lab):
    lab.write(".labqignore", "scratch/\n")
    lab.write(
        "train.py",
        """
        import glob, os
        glob.glob("*.txt") + glob.glob("*.png") + glob.glob("*.html")
        open(os.environ["LABQ_METRICS"], "w").write('{"step": 1, "loss": 1}')
        """,
    )
    for reps in "12":
        lab.labq("run", "-r", reps, "--", "python", "train.py")
        lab.call("sh", "-c", "labq results > table.txt; labq plot loss -o a.png; labq report -o .")
        assert stale(lab) == {}
    assert rows(lab) == [(1, 2, 1)]
    lab.write("more.txt", "the program would find this one")
    assert set(stale(lab).values()) == {"code"}


def test_a_document_counts_for_the_runs_whose_parameter_or_list_leads_to_it(lab):
    for name in ("prompts/a.md", "prompts/b.md", "scan 1.png"):
        lab.write(name, "1")
    lab.write("list.csv", "scan 1.png\n")
    lab.describe("""
        [jobs.ask]
        command = "cat prompts/{prompt}.md"
        grid.prompt = ["a", "b"]
        [jobs.listed]
        command = 'cat "$(cat list.csv)"'
    """)
    lab.labq("run")
    lab.write("prompts/b.md", "2")
    lab.write("scan 1.png", "2")
    assert stale(lab) == {"ask.2.0": "code", "listed.1.0": "code"}


def test_data_is_known_by_its_bytes_also_behind_a_link_and_with_its_old_size_and_time(lab):
    outside = lab.folder / "disk"
    for name, text in (("train", "1"), ("test", "2")):
        (outside / name).mkdir(parents=True)
        (outside / name / "x").write_text(text)
        os.utime(outside / name / "x", (1e9, 1e9))
    (lab.root / "corpus").symlink_to(outside)
    lab.labq("run", "--name", "a", "--", "cat", "corpus/train/x")
    lab.call("sh", "-c", "mv train t; mv test train; mv t test", cwd=outside)
    assert stale(lab) == {"a.1.0": "data"}


def test_what_runs_leave_in_their_data_is_no_change_of_it(lab):
    lab.write(".gitignore", "data/\nscans/\n")
    lab.write("data/results.csv", "lr\n")
    lab.write("scans/1.nii", "1")
    lab.write(
        "train.sh",
        """
        echo $1 >> data/results.csv; echo $1 > data/cache-$1; echo $1 > data/last
        echo index > $2/scans.cache; echo '{"loss": 1}' > $LABQ_METRICS
        """,
    )
    lab.describe("data.scans.path = 'scans'\njobs.a.command = 'sh train.sh {lr} {data.scans}'")
    lab.labq("run", "-p", "lr=1,2,3", "-j", "1")
    lab.labq("run", "-p", "lr=4")
    assert stale(lab) == {} and {row[0] for row in rows(lab)} == {1}

    lab.write("data/last", "by hand")
    assert set(stale(lab).values()) == {"data"} and len(stale(lab)) == 4


@pytest.mark.parametrize("declared", ["data.d.path = 'data'", ""])
def test_a_record_names_the_data_that_its_run_really_had(lab, declared):
    lab.write(".gitignore", "data/\n")
    lab.write("data/x", "1")
    lab.write("job.sh", f"[ $1 != 2 ] || {{ {GATED}; }}; cat data/x > x")
    lab.describe(f"{declared}\njobs.a.command = 'sh job.sh {{n}}'")
    lab.labq("run", "-p", "n=1,2,3", "-j", "1", "--detach")
    lab.started(1)
    lab.write("data/x", "22")
    lab.open_gate()
    lab.labq("wait")

    assert [lab.saved(run, "x") for run in lab.runs()] == ["1", "22", "22"]
    assert list(stale(lab)) == ["a.1.0", "a.2.0"]
    lab.write("data/x", "1")
    assert list(stale(lab)) == ["a.2.0", "a.3.0"], "the second may have read either"
    had = [json.dumps(record(lab, run)["fingerprints"]["data"]) for run in lab.runs()]
    assert len(set(had)) == 3


def test_large_data_is_hashed_after_the_submission(lab):
    lab.write(".gitignore", "data/\n")
    lab.write("data/big", "")
    os.truncate(lab.root / "data/big", 100 << 20)
    lab.labq("run", "--name", "a", "--", "ls", "data")
    assert "content" not in record(lab, "a.1.0")["fingerprints"]["data"]["data"]
    until(lambda: list(lab.root.glob(".labq/fingerprints/data/*.content")))

    lab.call("touch", "data/big")
    assert stale(lab) == {}
    with (lab.root / "data/big").open("r+b") as file:
        file.seek(50 << 20)
        file.write(b"x")
    assert stale(lab) == {"a.1.0": "data"}


def test_an_upgraded_package_is_another_environment_and_an_added_one_is_not(lab):
    venv = lab.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "model-1.0.dist-info").mkdir()
    lab.write("train.py", """import os\nopen(os.environ["LABQ_METRICS"], "w").write('{"a": 1}')""")
    lab.describe(f"env.venv = '{venv}'\njobs.a.command = 'python train.py {{n}}'")
    lab.labq("run", "-p", "n=1")
    (site / "plots-1.0.dist-info").mkdir()
    assert stale(lab) == {}

    (site / "model-1.0.dist-info").rename(site / "model-2.0.dist-info")
    assert stale(lab) == {"a.1.0": "environment"}
    assert "Changed since: model 1.0 to 2.0." in lab.labq("status").stderr
    lab.labq("run", "-p", "n=2")
    assert rows(lab) == [(1, 1, 1, 1), (2, 2, 1, 1)]
    packages = lab.json("diff", "a.1.0", "a.2.0")["packages"]
    assert packages == {"model": ["1.0", "2.0"], "plots": [None, "1.0"]}
    lab.labq("accept", "a")
    assert stale(lab) == {} and {row[0] for row in rows(lab)} == {1}


SCORED = """
    data.d.path = "labels"
    [jobs.a]
    command = 'echo "{{\\"accuracy\\": $(cat {data.d}/x)}}" > $LABQ_METRICS; : {lr}'
""".replace("{{", "{").replace("}}", "}")


def test_results_of_other_data_stay_apart_until_they_are_accepted(user):  # noqa: F811
    user.write("labels/x", "0.5")
    user.describe(SCORED)
    user.labq(*user.run, "-p", "lr=1")
    user.write("labels/x", "0.9")
    user.labq(*user.run, "-p", "lr=1,2", "-r", "2")
    assert stale(user) == {"a.1.0": "data"}
    assert rows(user) == [(1, 1, 1, 0.5), (2, 1, 1, 0.9), (2, 2, 2, 0.9)]
    differences = user.json("diff", "a.1.0", "a.2.0")
    assert differences["data"] == ["{data.d}/x"] and differences["parameters"]["lr"] == ["1", "2"]
    assert differences["code"] == [] and differences["command"] == {}

    assert "accepted 1 finished run" in user.labq("accept").stderr
    assert stale(user) == {} and rows(user) == [(1, 1, 2, 0.7), (1, 2, 2, 0.9)]
    assert "{data.d}/x" in user.labq("diff", "a.1.0", "a.1.1").stdout
    user.write("labels/x", "0.1")
    assert len(stale(user)) == 4


def test_a_run_is_judged_by_the_environment_of_its_own_target(bed):
    alice = bed.alice
    activate = f"activate = 'export MODULEPATH={bed.folder}/modules T=1'"
    alice.target(["lab1"], activate)
    for name in ("cuda", "other"):
        bed.put_module(name, "setenv('M', '1')")
    alice.describe("""
        env.on.lab.modules = ["cuda"]
        jobs.a.command = '''echo '{"loss": {n}}' > $LABQ_METRICS'''
    """)
    alice.labq("run", "-p", "n=1")
    alice.labq("run", "-p", "n=2", "--on", "lab")
    assert stale(alice) == {} and {row[0] for row in rows(alice)} == {1}

    edit(alice, "cuda", "other")
    assert stale(alice) == {"a.2.0": "environment"}
    alice.labq("run", "-p", "n=3")
    assert [row[:2] for row in rows(alice)] == [(1, 2), (2, 1), (2, 3)]
    edit(alice, "other", "cuda")
    alice.target(["lab1", "lab2"], activate)
    assert stale(alice) == {}
    alice.target(["lab1"], activate.replace("T=1", "T=2"))
    assert stale(alice) == {"a.2.0": "environment"}


def test_a_container_or_a_setup_is_part_of_the_environment(lab):
    lab.describe("[jobs.a]\ncommand = 'true'\nsetup = 'true 1'")
    lab.labq("run")
    edit(lab, "true 1", "true 2")
    assert stale(lab) == {"a.1.0": "environment"}
    edit(lab, "true 2'", "true 1'\nenv.container = 'busybox'")
    assert "Changed since: container." in lab.labq("status").stderr


def test_diff_names_the_command_and_the_code(lab):
    for word in ("old", "new"):
        lab.write("job.sh", f"echo {word}")
        lab.labq("run", "--name", "a", "-p", f"x={word}", "--", f"sh job.sh {word} {{x}}")
    differences = lab.json("diff", "a.1", "a.2")
    assert differences["code"] == ["job.sh"] and differences["machine"] == {}
    assert differences["command"] == {"command": ["sh job.sh old {x}", "sh job.sh new {x}"]}
    hint = lab.labq("diff", "a.1", "a.2").stderr.partition("To see the changes: ")[2]
    assert "+echo new" in lab.call("sh", "-c", hint, code=1).stdout
    assert "differ in nothing" in lab.labq("diff", "a.1", "a.1").stdout
    assert "names 2 runs" in lab.refusal("diff", "a", "a.1")


def test_a_run_does_not_resume_on_other_data_unasked(lab):
    lab.write("labels", "1")
    lab.describe("""
        data.d.path = "labels"
        jobs.a = { command = "cat {data.d} >> seen; [ $LABQ_ATTEMPT = 3 ]", resume = true }
    """)
    lab.labq("run", code=1)
    lab.write("table.txt", "This is no reason to ask.")
    lab.labq("run", code=1)
    lab.write("labels", "2")
    assert "made with other data" in lab.refusal("run")
    lab.labq("run", "--with-code", "new")
    assert lab.saved("a.1.0", "seen") == "112"


PIPELINE = """
    [jobs.up]
    command = "echo {x} {epochs} > {out}/r"
    grid.x = [1, 2]
    defaults.epochs = 1
    [jobs.down]
    after = ["up"]
    command = "cat {after.up}/*/r > {out}/all"
"""


def test_a_later_job_gets_the_runs_of_the_earlier_one_as_it_is_described_now(user):  # noqa: F811
    user.describe(PIPELINE)
    user.labq(*user.run)
    edit(user, "epochs = 1", "epochs = 100")
    assert stale(user) == {"down.1.0": "inputs"}
    user.labq(*user.run, "--rerun", "stale")
    assert user.saved("down.1.0", "all") == "1 100\n2 100\n" and stale(user) == {}


def test_a_later_result_is_stale_while_a_run_that_it_read_is_gone(lab):
    lab.describe(PIPELINE)
    lab.labq("run")
    lab.labq("rm", "up.2")
    assert stale(lab) == {"down.1.0": "inputs"}
    lab.labq("restore")
    assert stale(lab) == {}


def test_p_that_narrows_an_earlier_job_keeps_its_other_runs_and_other_values_replace_them(lab):
    lab.describe(PIPELINE)
    lab.labq("run", "up", "-p", "x=1")
    lab.labq("run", "-p", "x=2")
    assert lab.saved("down.1.0", "all") == "1 1\n2 1\n"
    lab.labq("run", "-p", "epochs=5", "--rerun", "stale")
    assert lab.saved("down.1.0", "all") == "1 5\n2 5\n" and stale(lab) == {}


LOSS = "[jobs.a]\ncommand = '''echo '{\"loss\": {lr}}' > $LABQ_METRICS'''"


def in_another_clone(lab, *options):
    """Gives the folder with its runs of the job `a`."""
    clone = lab.folder / "clone"
    lab.call("rsync", "-a", "--exclude", ".labq", "--exclude", "runs", "./", clone)
    (clone / "data/x").write_text("theirs")
    # Its runs get other names than those of this second here.
    lab.call("env", "TZ=Asia/Kathmandu", lab.binary, "run", *options, cwd=clone)
    return clone / "runs/a"


@pytest.mark.parametrize("copy", ["cp -r {}/param_001/*_num1 runs/a/param_001", "cp -r {} runs"])
def test_a_run_never_counts_for_parameters_that_its_record_contradicts(lab, copy):
    lab.describe(LOSS)
    lab.write("data/x", "theirs")
    lab.labq("run", "-p", "lr=0.1,0.2")
    lab.call("sh", "-c", copy.format(in_another_clone(lab, "-p", "lr=5", "-r", "2")))
    assert all(mean == lr for _, lr, _, mean in rows(lab)) and len(rows(lab)) == 2
    assert "lies among the runs with" in lab.labq("status").stderr


def test_a_copy_of_a_configuration_under_another_number_does_not_count_twice(lab):
    lab.describe("""jobs.a.command = '''echo '{"loss": '{rep}'}' > $LABQ_METRICS'''""")
    lab.labq("run", "-r2")
    shutil.copytree(lab.root / "runs/a/param_001", lab.root / "runs/a/param_009")
    assert [row["n"] for row in lab.json("results")["rows"]] == [2]
    assert "param_001 has that replication" in lab.labq("results").stderr


def test_a_run_from_a_clone_with_other_data_is_of_another_version(lab):
    lab.describe(f"data.d.path = 'data'\n{LOSS[:-3]}; ls {{data.d}}'''")
    lab.write("data/x", "ours")
    lab.labq("run", "-p", "lr=1")
    theirs = in_another_clone(lab, "-p", "lr=1", "-r", "2")
    lab.call("sh", "-c", f"cp -r {theirs}/param_001/*_num? runs/a/param_001")
    assert "one replication, with one seed" in lab.labq("status").stderr
    assert stale(lab) == {"a.1.1": "data"} and rows(lab) == [(1, 1, 1, 1), (2, 1, 1, 1)]


@pytest.mark.parametrize("name", ["seed", "rep"])
def test_no_earlier_value_is_advised_or_taken_for_what_labq_filled_in(lab, name):
    lab.describe(f"jobs.a.command = 'echo {{{name}}}'")
    lab.labq("run")
    assert "--earlier" not in lab.labq("run", "-p", f"{name}=1,2", "--dry-run").stderr
    assert "no earlier value" in lab.refusal("run", "-p", f"{name}=1,2", "--earlier", f"{name}=1")
    assert lab.runs()["a.1.0"]["params"] == {}


GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]


@pytest.mark.parametrize("tidy", ["clean -fd", "stash -u"])
def test_git_leaves_the_results_alone(lab, tidy):
    lab.describe("jobs.a.command = 'echo x > x'")
    for words in ("init", "add .", "commit -m 1"):
        lab.call(*GIT, *words.split())
    lab.labq("run")
    assert lab.call("git", "status", "--porcelain").stdout == ""
    lab.call(*GIT, *tidy.split())
    assert lab.saved("a.1.0", "x") == "x\n"


def test_results_that_were_moved_away_keep_their_code_and_are_not_redone_in_silence(lab):
    lab.write("job.sh", "echo x")
    lab.labq("run", "--name", "a", "--", "sh job.sh")
    lab.call("mv", "runs", lab.folder)
    lab.labq("gc")
    assert "a.1.0 had finished" in lab.labq("run", "--name", "a", "--dry-run", "--", "true").stderr
    lab.call("mv", lab.folder / "runs", ".")
    assert lab.labq("replay", "a.1.0").stdout == "x\n"


@pytest.mark.parametrize("change", ["echo row >> data/train.csv", "touch data/images/9.png"])
def test_rows_or_samples_that_are_added_during_a_run_are_no_output_of_it(lab, change):
    lab.write(".gitignore", "data/")
    for name in ["train.csv", *(f"images/{number}.png" for number in range(8))]:
        lab.write(f"data/{name}", "1\n")
    job = f"cat data/train.csv data/images/*; {GATED}"
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--detach", "--", job)
    lab.started(1)
    lab.call("sh", "-c", change)
    lab.open_gate()
    lab.labq("wait")
    assert stale(lab) == {"a.1.0": "data"}


def test_the_old_code_is_no_way_to_resume_on_other_data(lab):
    lab.write("labels/x", "1")
    lab.write("train.sh", "false")
    lab.describe("""
        data.labels.path = "labels"
        jobs.a = { command = "sh train.sh {data.labels}", resume = true }
    """)
    lab.labq("run", code=1)
    lab.write("labels/x", "2")
    lab.write("train.sh", "true")
    assert "made with other data" in lab.refusal("run", "--with-code", "old")


def test_the_names_of_private_data_are_as_private_in_the_list_of_them(lab):
    lab.write("scans/patients/smith", "1").parent.chmod(0o700)
    lab.describe("data.scans.path = 'scans'\njobs.a.command = 'ls {data.scans}'")
    lab.labq("run")
    lists = [p for p in lab.root.glob(".labq/fingerprints/data/*") if b"smith" in p.read_bytes()]
    assert [path.stat().st_mode & 0o077 for path in lists] == [0]


def test_a_result_without_fingerprints_stays_fresh_when_more_files_are_ignored(lab):
    lab.write(".idea/workspace.xml", "<project/>")
    lab.write("train.sh", "true")
    lab.labq("run", "--name", "a", "--", "sh", "train.sh")
    lab.labq("agent", "stop")
    for path in [*lab.root.glob(".labq/ledger/*/entry.json"), *lab.root.glob("runs/**/run.json")]:
        older = lambda table: {key: table[key] for key in table if key != "fingerprints"}  # noqa: E731
        path.write_text(json.dumps(json.loads(path.read_text(), object_hook=older)))
    lab.write("../home/.config/git/ignore", ".idea/")
    assert stale(lab) == {}
    lab.write("helper.sh", "true")
    assert stale(lab) == {"a.1.0": "code"}


def test_a_plot_may_have_the_name_of_a_file_that_the_program_writes(lab):
    lab.write("t.sh", """echo '{"loss": 1}' > $LABQ_METRICS; cd $LABQ_OUT; touch loss.png""")
    lab.labq("run", "--name", "a", "--", "sh", "t.sh")
    lab.labq("plot", "loss", "-o", "loss.png")
    assert stale(lab) == {}


def test_what_runs_in_place_write_makes_no_new_version(lab):
    job = """echo '{"loss": {x}}' | tee out_{x}.json > $LABQ_METRICS"""
    for x in (1, 2):
        lab.labq("run", "--name", "a", "--in-place", "-p", f"x={x}", "--", job)
    assert stale(lab) == {} and {row[0] for row in rows(lab)} == {1}


def test_results_say_when_the_newest_version_has_been_given_up(lab):
    for x in (1, 2):
        lab.write("t.sh", f"""echo '{{"loss": {x}}}' > $LABQ_METRICS""")
        lab.labq("run", "--name", "a", "-p", f"x={x}", "--", "sh", "t.sh")
    assert "warning" not in lab.labq("results").stderr
    edit(lab, "2", "1", "t.sh")
    assert "version 2 of a, the newest, was made with other code" in lab.labq("results").stderr
