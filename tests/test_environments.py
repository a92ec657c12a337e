"""Modules, virtual environments, `setup` and secrets."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from bed import HELD, on_slurm
from harness import GATED, below, until

SHOW = "python -c 'import tiny, sys; print(tiny.VERSION, sys.prefix)' > {out}/shown"


def make_wheel(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    about = f"tiny-{version}.dist-info"
    with zipfile.ZipFile(folder / f"tiny-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", f"VERSION = '{version}'")
        wheel.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{about}/RECORD", "")
    return folder


def record(user, run):
    return json.loads((user.outside(Path(user.runs()[run]["dir"])) / "run.json").read_text())


def files_with(secret, *folders):
    files = (path for folder in folders for path in below(folder, "*") if path.is_file())
    return [path for path in files if secret.encode() in path.read_bytes()]


def is_in_process_list(secret):
    def words(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    return any(secret.encode() in words(path) for path in Path("/proc").glob("[0-9]*/cmdline"))


@on_slurm
def test_a_job_on_slurm_gets_a_module_and_an_environment_from_the_sites_wheels(bed):
    alice = bed.alice
    alice.cluster()
    wheels = make_wheel(bed.shared / "wheels", "1.0")
    bed.put_module("wheels", f'setenv("PIP_FIND_LINKS", "{wheels}")')
    alice.write("requirements.txt", "tiny\n")
    alice.describe(f"""
        env.requirements = "requirements.txt"
        env.on.c.modules = ["demo/1.0", "wheels"]
        [jobs.a]
        setup = "python -c 'import tiny'; hostname >> $MARKS/ended"
        command = "{SHOW}; echo $DEMO_VERSION > {{out}}/module"
    """)
    assert "c: Building the environment" in alice.labq("run", "--on", "c", "-r", "2").stderr
    assert "Building" not in alice.labq("run", "--on", "c", "-r", "3").stderr
    (shown,) = {alice.saved(run, "shown") for run in alice.runs()}
    assert shown.startswith("1.0 ") and "/.labq/envs/" in shown
    assert alice.saved("a.1.2", "module") == "1.0\n" and bed.ended() == ["login"]
    assert "tiny==1.0" in record(alice, "a.1.2")["packages"]
    assert record(alice, "a.1.2")["env"]["LOADEDMODULES"] == "demo/1.0:wheels/1"

    inside = "hostname; echo $DEMO_VERSION; python -c 'import tiny'; ls"
    said = alice.labq("shell", "--on", "c", "--gpus", "0", "--", "sh", "-c", inside).stdout.split()
    assert said[0] in ("n1", "n2") and said[1:] == ["1.0", "labq.toml", "requirements.txt"]

    alice.describe("env.modules = 'nosuch'\njobs.b.command = 'true'")
    assert "nosuch" in alice.labq("run", "--on", "c", "-r", "9", code=1).stderr
    assert len(alice.runs()) == 3


@pytest.mark.parametrize("tool", ["uv", "pip"])
@pytest.mark.parametrize("file", ["requirements.txt", "pyproject.toml", "uv.lock"])
def test_an_environment_is_built_from_each_kind_of_file(lab, file, tool):
    wheels = make_wheel(lab.folder / "wheels", "1.0")
    lab.env |= {"UV_FIND_LINKS": str(wheels), "UV_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    lab.write("base.txt", "tiny==1.0\n")
    (lab.root / "requirements.txt").write_text("\ufeff-r base.txt\r\n", encoding="utf-16-le")
    lab.write(
        "pyproject.toml",
        f"""
        project = {{ name = "p", version = "1", dependencies = ["tiny"] }}
        tool.uv = {{ no-index = true, find-links = ["{wheels}"] }}
    """,
    )
    lab.call("uv", "lock")
    make_wheel(wheels, "2.0")
    if tool == "pip":
        lab.env["PIP_FIND_LINKS"] = str(wheels)
    lab.describe(f'env.requirements = "{file}"\njobs.a.command = "{SHOW}"')
    assert f"from {file} with {tool}" in lab.labq("run").stderr
    version, prefix = lab.saved("a.1.0", "shown").split()
    assert version == ("2.0" if file == "pyproject.toml" else "1.0") and "/.labq/envs/" in prefix


def test_a_failed_or_killed_build_is_never_used_and_stops_the_sweep_once(lab):
    wheels = make_wheel(lab.folder / "wheels", "1.0")
    lab.env["PIP_CONFIG_FILE"] = os.devnull
    lab.describe(f'env.requirements = "requirements.txt"\njobs.a.command = "{SHOW}"')
    lab.write("requirements.txt", f"--no-index\n--find-links {wheels}\ntiny==9\n")
    said = lab.labq("run", "-r", "20", code=1).stderr
    assert said.count("nothing is queued") == 1 and "tiny==9" in said and not lab.runs()

    # Its uv makes the environment, and then hangs before it has installed anything.
    real = shutil.which("uv")
    hanging = lab.write("../bin/uv", f'#!/bin/sh\n[ $1 = pip ] && {{ {GATED}; }}\nexec {real} "$@"')
    hanging.chmod(0o755)
    lab.env["PATH"] = f"{hanging.parent}:{lab.env['PATH']}"
    lab.write("requirements.txt", f"--no-index\n--find-links {wheels}\ntiny\n")
    lab.start("run")
    until(lambda: lab.marked("started"))
    lab.kill_everything()
    lab.open_gate()
    builds = [lab.start("run", "-r", "2") for _ in range(2)]
    assert [build.wait() for build in builds] == [0, 0]
    assert sum("Building the" in build.output.read_text() for build in builds) == 1

    assert len(list(lab.root.glob(".labq/envs/*/bin"))) == 2
    lab.labq("gc")
    assert len(list(lab.root.glob(".labq/envs/*/bin"))) == 1
    assert "Building" not in lab.labq("run", "-r", "3").stderr
    lab.labq("gc", "--all")
    assert "Building" in lab.labq("run", "-r", "4").stderr


def test_a_projects_own_package_is_imported_from_each_runs_code(lab):
    lab.write(
        "backend.py",
        """
        import os, zipfile
        def build_editable(folder, *_, **__):
            with zipfile.ZipFile(folder + "/own-1-py3-none-any.whl", "w") as wheel:
                wheel.writestr("own.pth", os.path.abspath("src"))
                for name, text in {
                    "METADATA": "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\n",
                    "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n",
                    "entry_points.txt": "[console_scripts]\\nown = own:main\\n",
                    "RECORD": "",
                }.items():
                    wheel.writestr("own-1.dist-info/" + name, text)
            return "own-1-py3-none-any.whl"
    """,
    )
    lab.write(
        "pyproject.toml",
        """
        project = { name = "own", version = "1" }
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
    """,
    )
    lab.describe('env.requirements = "pyproject.toml"\njobs.a.command = "own > {out}/said"')
    for rep in range(2):
        lab.write("src/own.py", f"def main(): print({rep})")
        assert ("Building" in lab.labq("run", "-r", str(rep + 1)).stderr) == (rep == 0)
        assert lab.saved(f"a.1.{rep}", "said") == f"{rep}\n"


def test_an_existing_environment_serves_commands_functions_and_shells(lab, old_python):
    lab.call("python3", "-m", "venv", "--without-pip", lab.folder / "my env")
    conda = Path(old_python).parent.parent
    lab.write("job.py", "import sys\ndef main(params): print(sys.prefix)")
    lab.write("env.sh", "export GREETING=hello")
    lab.describe(f"""
        env = {{ venv = "../my env", activate = ". ./env.sh" }}
        jobs.a.command = "python -c 'import sys; print(sys.prefix)'; echo $GREETING"
        jobs.b = {{ python = "job:main", env.conda = "{conda}" }}
    """)
    lab.labq("run")
    prefix, greeting = lab.labq("logs", "a.1.0").stdout.splitlines()
    assert Path(prefix).resolve() == lab.folder / "my env" and greeting == "hello"
    assert lab.labq("logs", "b.1.0").stdout == f"{conda}\n"
    assert any(name.startswith("python==3.7") for name in record(lab, "b.1.0")["packages"])
    said = lab.labq("shell", "--job", "b", "--gpus", "0", "--", "python", "-V").stdout
    assert said.startswith("Python 3.7")
    assert lab.labq("replay", "a.1.0", "--into", "../again").stdout.splitlines() == [
        prefix,
        "hello",
    ]


def test_a_noisy_host_activates_and_a_failed_activation_queues_nothing(bed):
    """Field case 20."""
    alice = bed.alice
    alice.target(["noisy"])
    home = bed.home("noisy")
    bed.put(home / ".bashrc", "echo Welcome\ncase $- in *i*) ;; *) return ;; esac\nexit 1\n")
    bed.put(home / "modules/own/2.lua", 'setenv("OWN", "2")')
    alice.call("ssh", "noisy", "python3 -m venv --without-pip venv")
    text = """
        jobs.a.command = "echo $OWN $(command -v python) >> $MARKS/ended"
        env.activate = ["module use ~/modules", "module load own"]
        env.venv = "~/venv"
    """
    for right, wrong, words in [
        ("load own", "load other", '"other"'),
        ("~/venv", "~/gone", "no working virtual environment"),
        ('venv = "~/venv"', 'conda = "torch"', "torch"),
    ]:
        alice.describe(text.replace(right, wrong))
        assert words in alice.labq("run", "--on", "lab", code=1).stderr
    assert not alice.runs()
    alice.describe(text)
    alice.labq("run", "--on", "lab")
    assert bed.ended() == ["2", f"{bed.folder}/home/alice/venv/bin/python"]


def test_setup_runs_until_it_has_once_succeeded(lab):
    lab.write("get.sh", 'echo >> "$MARKS/setups"; echo no route to host; exit 7')
    lab.describe("""
        data.models.writable = true
        jobs.a = { setup = "sh get.sh {data.models}", command = "cat {data.models}/weights" }
    """)
    assert "| no route to host" in lab.labq("run", "-r", "5", code=1).stderr and not lab.runs()
    lab.write("get.sh", 'echo >> "$MARKS/setups"; echo 1 > "$1/weights"')
    assert [process.wait() for process in [lab.start("run", "-r", "5") for _ in range(3)]] == [
        0
    ] * 3
    lab.labq("run", "-r", "6")
    assert len(lab.marked("setups")) == 2
    shutil.rmtree(lab.root / ".labq/data")
    lab.labq("run", "-r", "7")
    assert len(lab.marked("setups")) == 3


def test_no_file_holds_a_secret_while_an_environment_is_activated(lab):
    lab.env |= {"LICENCE": "hush", "TMPDIR": str(lab.folder / "tmp")}
    (lab.folder / "tmp").mkdir()
    lab.describe("""
        env = { secrets = ["LICENCE"], activate = 'find "$TMPDIR" -type f >> "$MARKS/drafts"' }
        jobs.a.command = "test -n \\"$LICENCE\\""
    """)
    lab.labq("run")
    assert (lab.marks / "drafts").read_text() == ""


def test_jobs_with_one_setup_and_other_variables_each_get_theirs(lab):
    job = 'setup = "touch {data.m}/$MODEL", command = "cat {data.m}/$MODEL"'
    jobs = [f"jobs.{name} = {{ {job}, env.vars.MODEL = '{name}' }}" for name in "ab"]
    lab.describe("\n".join(["data.m.writable = true", *jobs]))
    lab.labq("run")
    assert sorted(os.listdir(lab.root / ".labq/data/m")) == ["a", "b"]


SECRET_JOB = f"""
    env.secrets = ["LICENCE", "WANDB_API_KEY"]
    [jobs.a]
    command = '''echo $LICENCE $WANDB_API_KEY | cksum > {{out}}/sum
    [ "$WANDB_MODE" = offline ] && mkdir -p wandb/offline-run-1 && touch wandb/offline-run-1/log
    {HELD}'''
"""


@on_slurm
@pytest.mark.parametrize("target", ["local", "lab", "c"])
def test_secrets_reach_the_run_and_no_file_or_process_list(bed, target):
    alice, secret = bed.alice, os.urandom(8).hex()
    alice.target(["lab1"], "[targets.c]", "slurm = 'login'", "poll = '1s'", "internet = false")
    alice.describe(SECRET_JOB)
    assert "needs the secret LICENCE" in alice.labq("run", "--on", target, code=1).stderr

    alice.variables = {"LICENCE": secret, "WANDB_API_KEY": secret}
    alice.labq("run", "--on", target, "--detach")
    alice.variables = {}
    bed.started(1)
    assert not is_in_process_list(secret)
    assert not files_with(secret, *map(bed.home, ["laptop", "lab1", "login"]))
    bed.open_gate()
    said = alice.labq("wait").stderr
    expected = alice.call("sh", "-c", f"echo {secret} {secret} | cksum").stdout
    assert alice.saved("a.1.0", "sum") == expected and not files_with(secret, alice.root)
    assert ("wandb sync runs/a/" in said) == (target == "c")


def test_after_a_restart_runs_wait_for_their_secret(bed):
    alice = bed.alice
    alice.target(["lab1"], "slots = 1")
    alice.describe(SECRET_JOB)
    alice.variables = secrets = {"LICENCE": "a", "WANDB_API_KEY": "b"}
    alice.labq("run", "--on", "lab", "-r", "2", "--detach")
    bed.started(1)
    bed.restart("lab1")
    bed.open_gate()
    alice.variables = {}
    until(lambda: "wait for the secret LICENCE" in alice.labq("status").stderr)
    alice.variables = secrets
    alice.labq("wait")


def test_a_targets_activation_runs_once_for_a_submission(bed):
    bed.alice.target(["lab1"], "activate = 'echo ran >> ~/activations'")
    bed.alice.labq("run", "--on", "lab", "--name", "a", "-r", "3", "--", "true")
    assert (bed.home("lab1") / "activations").read_text() == "ran\n"
