"""`labq check` on a project and its targets."""

from bed import on_slurm
from checks import findings
from harness import below


def of(found, severity):
    """The messages by code."""
    messages = {}
    for finding in found:
        if finding["severity"] == severity:
            messages[finding["code"]] = (
                messages.get(finding["code"], "") + finding["message"] + "\n"
            )
    return messages


def test_a_sound_project_gets_only_notes_and_nothing_runs(lab):
    assert "no job to check" in lab.refusal("check")
    lab.write("scans/a", "data")
    lab.write("train.py", "")
    lab.describe("""
        data.scans.path = "scans"
        jobs.a = { command = "python train.py {data.scans}" }
        jobs.b = { command = "fetched", setup = "touch $MARKS/set-up", after = ["a"] }
        jobs.c = { command = "if true; then cd scans; fi" }
    """)
    found = findings(lab)
    notes = of(found, "note")
    assert {finding["severity"] for finding in found} == {"note"}
    assert set(notes) == {"data", "space", "environment", "limits", "unchecked"}
    assert "`setup` of b was not run" in notes["unchecked"]
    assert not lab.runs() and not (lab.marks / "set-up").exists()


def test_every_mistake_is_reported_at_once(lab):
    lab.describe("""
        targets.local = { max_full = 1, ample_space = "9000T" }
        data.scans.path = "scans"
        data.reads.path = "reads"
        jobs.data = { command = "ls {data.scans} {data.reads}" }
        jobs.wide = { command = "echo {sed}", cpus = 9999 }
        jobs.venv = { command = "true", env.venv = "nowhere" }
        jobs.secret = { command = "true", env.secrets = ["LICENCE"] }
        jobs.script = { command = "python trian.py" }
        jobs.program = { command = "dorado-x basecaller" }
        jobs.files = { command = "ls {inputs}", each = "*.pod5" }
    """)
    found = findings(lab)
    errors = of(found, "error")
    assert set(errors) == {"data", "limits", "environment", "command", "description", "space"}
    for code, words in {
        "data": ["{data.scans}", "{data.reads}"],
        "limits": ["9,999 cores"],
        "environment": ["nowhere", "LICENCE"],
        "command": ["trian.py", "dorado-x"],
        "description": ["*.pod5"],
        "space": ["over the limit of 1%"],
    }.items():
        assert all(word in errors[code] for word in words), errors[code]
    assert "did you mean `{seed}`" in of(found, "warning")["description"]

    assert set(of(findings(lab, "--job", "wide"), "error")) == {"limits", "space"}
    assert "did you mean `wide`" in lab.refusal("check", "--job", "wdie")


def test_each_host_has_its_own_findings_and_no_data_is_sent(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2", "inner", "noisy"], "host.lab2.activate = 'conda activate gone'")
    bed.control("stop", "noisy")
    with bed.gpus("inner") as host:
        host["broken"] = True
    bed.put(bed.home("lab1") / "reads/a", "")
    alice.write("scans/a", "x" * 2048)
    alice.describe("""
        data.scans.path = "scans"
        data.reads.on.lab = "~/reads"
        jobs.here.command = "true"
        jobs.a = { command = "ls {data.scans} {data.reads}", gpu_memory = "20G", target = "lab" }
    """)
    found = findings(alice)
    errors, notes = of(found, "error"), of(found, "note")
    hosts = {
        code: [line.split(":")[0] for line in text.splitlines()] for code, text in errors.items()
    }
    assert hosts == {
        "login": ["noisy"],
        "environment": ["lab2"],
        "data": ["lab2", "inner"],
        "host": ["inner"],
    }
    assert "lab1: {data.scans} has 2K to be sent" in notes["data"]
    assert "a fits lab1\n" in notes["limits"] and "here fits this machine" in notes["limits"]
    assert not below(bed.home("lab1"), "scans/a") and not alice.runs()

    alice.labq("run", "a", "--on", "lab:lab1")
    found = findings(alice, "--on", "lab:lab1")
    assert not of(found, "error") and "{data.scans} is there" in of(found, "note")["data"]


def test_data_that_would_not_fit_is_an_error_and_a_bare_folder_stays_bare(bed):
    alice = bed.alice
    alice.target(["lab1"])
    with alice.write("scans/huge", "").open("w") as file:
        file.truncate(8 << 40)
    alice.describe("data.scans.path = 'scans'\njobs.a.command = 'ls {data.scans}'")
    assert "8T of data is to be sent" in of(findings(alice, "--on", "lab"), "error")["space"]

    alice.root = bed.put(alice.folder / "bare/file", "").parent
    assert "login" in of(findings(alice, "--on", "lab"), "note")
    assert [path.name for path in alice.root.iterdir()] == ["file"]


@on_slurm
def test_each_request_is_tried_on_the_cluster_and_none_is_queued(bed):
    alice = bed.alice
    alice.cluster()
    alice.describe("""
        jobs.good = { command = "true", gpus = 1, time = "2h" }
        jobs.long = { command = "true", time = "30d" }
        jobs.wide = { command = "true", gpus = 3, time = "1h" }
        jobs.lost = { command = "true", partition = "nowhere", time = "1h" }
        jobs.vague = { command = "true", env.modules = ["absent"] }
    """)
    found = findings(alice, "--on", "c")
    errors = of(found, "error")
    for words in ("long needs 30d", "wide needs 3 GPUs", "invalid partition"):
        assert words in errors["limits"]
    assert "absent" in errors["environment"] and "good" not in "".join(errors.values())
    assert "would take good" in of(found, "note")["limits"]
    assert "vague names no `time`" in of(found, "warning")["request"]
    assert not bed.slurm("squeue", "-h", "--states=all") and not alice.runs()


@on_slurm
def test_a_login_shell_that_fails_is_named_and_not_taken_for_a_missing_folder(bed):
    alice = bed.alice
    alice.cluster("work = '$SCRATCH'")
    alice.describe("jobs.a.command = 'true'")
    bed.put(bed.home("login") / ".bash_profile", "echo 'quota tool crashed' >&2; exit 7")
    for verb in ("check", "run"):
        result = alice.labq(verb, "--on", "c", code=1)
        said = result.stdout + result.stderr
        assert "the login shell failed" in said and "quota tool crashed" in said
        assert ".bash_profile" in said
