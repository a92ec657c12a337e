"""An imported job does what its script does under the bed's real sbatch."""

import os
import random
import tomllib

import batch_scripts
import pytest
from bed import on_slurm
from harness import CHECKOUT

CASES = CHECKOUT / "tests/data/batch"
# An array's exit status is the highest of its tasks'.
SUBMIT_ALL = """
mkdir ~/said
for script in s[0-9]*.sh; do
    (sbatch --wait -o ~/said/$script.%a.log $script >/dev/null; echo $? > ~/said/$script.code) &
done
wait
"""


def import_case(lab, name):
    lab.write("job.sh", (CASES / f"{name}.sh").read_text())
    return lab.labq("import", "job.sh").stderr


def log_of_run(lab, *args):
    lab.labq("run", *args)
    return lab.labq("logs", "job.1.0").stdout


def make_venv(lab, folder):
    lab.call("/usr/bin/python3", "-m", "venv", "--without-pip", folder)


@on_slurm
@pytest.mark.parametrize("count", [13, pytest.param(130, marks=pytest.mark.field)])
def test_generated_scripts_print_and_end_as_under_sbatch(bed, count):
    alice = bed.alice
    alice.move_to_login_node()
    alice.cluster(login="local")
    bed.put_module("tool", 'setenv("TOOL_HOME", "/opt/tool")')
    bed.put(alice.folder / "conda.sh", batch_scripts.CONDA)
    bed.put(alice.folder / ".bashrc", batch_scripts.BASHRC)
    make_venv(alice, "../venv")
    for name, text in {**batch_scripts.FILES, ".gitignore": batch_scripts.IGNORED}.items():
        alice.write(name, text)
    seeded = random.Random(os.environ.get("LABQ_TEST_SEED", "1"))
    scripts = {f"s{number}": batch_scripts.script(seeded, number) for number in range(count)}
    for job, (text, _) in scripts.items():
        bed.put(alice.root / f"{job}.sh", text)

    # One job's links serve all, so each job's own are checked in the test of case A8.
    for job, (text, name) in scripts.items():
        said = alice.labq("import", f"{job}.sh", "--name", job).stderr
        assert name is None or name in said, text + said
    alice.call("bash", "-lc", SUBMIT_ALL)
    alice.labq("run", "--on", "c", code=None)

    runs, differing, codes = alice.runs(), [], set()
    assert len(runs) >= count
    for run, row in runs.items():
        job = run.split(".")[0]
        text, name = scripts[job]
        said = alice.folder / "said"
        log = said / f"{job}.sh.{row['params'].get('task', 4294967294)}.log"
        expected = log.read_text(), int((said / f"{job}.sh.code").read_text())
        got = alice.labq("logs", run).stdout, row["exit_code"]
        codes.add(expected[1])
        if name is None and got != expected:
            differing.append(f"{text}sbatch: {expected}\nlabq:   {got}\n")
    assert not differing, "\n".join(differing[:8])
    assert len(codes) > 2 and 0 in codes


@on_slurm
def test_a_run_has_the_variables_of_a_login(bed):
    alice = bed.alice
    alice.cluster()
    bed.put(bed.home("login") / ".bash_profile", "export SCRATCH=/scratch/alice\n")
    alice.write("job.sh", "#!/bin/bash\n#SBATCH -t 5\necho $SCRATCH/data\n")
    alice.labq("import", "job.sh")
    assert log_of_run(alice, "--on", "c") == "/scratch/alice/data\n"


def test_a_script_that_ends_by_deactivating_is_done(lab):
    """Case A6."""
    make_venv(lab, "env")
    import_case(lab, "deactivate-venv")
    assert log_of_run(lab) == "42\n"
    assert tomllib.loads((lab.root / "labq.toml").read_text())["jobs"]["job"]["env"]["venv"]


def test_a_script_that_ends_by_deactivating_conda_is_done(lab):
    """Case A6, with a stand-in for conda's shell function."""
    lab.write("../home/conda/etc/profile.d/conda.sh", batch_scripts.CONDA)
    import_case(lab, "deactivate-conda")
    assert log_of_run(lab) == "42\n"


@on_slurm
def test_a_run_has_all_cores_of_an_exclusive_node(bed):
    """Case A7."""
    bed.alice.cluster()
    assert "--on c" in import_case(bed.alice, "exclusive")
    assert log_of_run(bed.alice, "--on", "c") == "threads=16 cores=16\n"


def test_ignored_paths_that_the_script_names_are_linked(lab):
    """Case A8."""
    for name, text in {**batch_scripts.FILES, ".gitignore": batch_scripts.IGNORED}.items():
        lab.write(name, text)
    assert "ckpt, img.sif" in import_case(lab, "ignored-inputs-silent")
    assert log_of_run(lab) == "resume\n"

    for number in range(30):
        lab.write(f"many/{number}.fq", "")
    for commands, links in [
        ("./a --init=ckpt/epoch,img.sif", ["ckpt", "img.sif"]),
        ("D=reads\n./a $D/${1}.fq", ["reads/a.fq", "reads/b.fq"]),
        ("./a reads many", ["many", "reads/a.fq", "reads/b.fq"]),
        ("cd sub\n./a ../img.sif", ["img.sif"]),
        (". ./config.sh\n./a $IMAGE", ["img.sif"]),
        ("./a > logs/new", ["logs"]),
        ("echo ckpt # img.sif\n./a . $1/* sub > img.sif", None),
    ]:
        lab.write("other.sh", f"#!/bin/bash\n{commands}\n")
        job = tomllib.loads(lab.labq("import", "other.sh", "--dry-run").stdout)["jobs"]["other"]
        assert job.get("link") == links, commands


def test_a_bashrc_may_end_in_a_false_test_and_a_failed_line_is_named(lab):
    """Case A9."""
    lab.write("../home/.bashrc", "A=1\nexport B=2\n[ -f ~/absent ] && . ~/absent\n")
    import_case(lab, "bashrc-status")
    assert log_of_run(lab) == "A=1\n"

    lab.write("moved.sh", "#!/bin/bash\nsource ~/.bashrc\nprintenv B\n")
    assert "activate = " in lab.labq("import", "moved.sh", "--dry-run").stdout
    lab.labq("import", "moved.sh")
    lab.labq("run", "moved")
    assert lab.labq("logs", "moved.1.0").stdout == "2\n"

    lab.write("conda.sh", "conda() { return 3; }")
    lab.write("bad.sh", "#!/bin/bash\n. ./conda.sh\nconda activate a\nexport PATH=b:$PATH\n./a\n")
    lab.labq("import", "bad.sh")
    result = lab.labq("run", "bad", code=None)
    assert result.returncode != 0 and "`conda activate a`" in result.stderr


def test_the_scripts_own_path_is_carried_over(lab):
    """Case A10."""
    assert "$0" in import_case(lab, "dollar-zero")
    lab.labq("run")
    assert lab.saved("job.1.0", "keep/job.sh") == (CASES / "dollar-zero.sh").read_text()


@pytest.mark.parametrize("case", ["false-notes-cd", "false-notes-short"])
def test_a_sound_script_gets_no_warning(lab, case):
    """Case A15."""
    assert "warning" not in import_case(lab, case)
    assert lab.json("check", "job.sh")["findings"] == []


@pytest.mark.parametrize(
    "lines, named",
    [
        ("python a.py rate=$rate", "$rate"),
        ('echo "it\'s $1"', "arguments"),
        ("D=/scratch/me\ncd $D\n./a", "leaves the run's copy"),
        ("#SBATCH --chdir=/scratch/me\n./a", "leaves the run's copy"),
        ("id=$(sbatch --parsable next.sh)", "bypasses labq"),
        ("./a || scancel $SLURM_JOB_ID", "other runs share"),
        ("#SBATCH -a 1-2\n./a >> all.csv", "no longer share"),
        ("  #SBATCH --mem=1G\n./a", "ignored-directive"),
        ("if true; then\n./a", "bash stops here"),
        ("(cd sub && make)\n./a ../data", "above the project"),
        ("trap 'cp $SLURM_TMPDIR/a .' EXIT\n./a", "replaces the trap"),
        ("python rank.py", "$SLURM_PROCID"),
        ("for d in a b; do cd $d; ./a || exit; cd ..; done", None),
        ("read x < list\nawk '{print $1}' $x ${Y:-y} # $SLURM_JOB_ID", None),
    ],
)
def test_what_differs_is_named_and_nothing_else(lab, lines, named):
    lab.write("rank.py", "import os\nprint(os.environ['SLURM_PROCID'])\n")
    lab.write("job.sh", f"#!/bin/bash\n{lines}\n")
    said = lab.labq("import", "job.sh", "--dry-run").stderr
    assert named in said if named else said == ""


def test_a_job_that_is_too_large_here_is_sent_to_a_cluster(lab):
    """Case A17."""
    lab.write("job.sh", "#!/bin/bash\n#SBATCH -c 4096 -t 5\n./a\n")
    assert "`labq run --dry-run job`" in lab.labq("import", "job.sh").stderr
    said = lab.refusal("run", "--dry-run", "job")
    lines = said[said.index("[targets.") :].splitlines()
    assert len(lines) == 3 and "lower" not in said

    with open(lab.folder / "home/.config/labq/config.toml", "a") as config:
        config.write("\n".join(lines).replace("USER@LOGIN-HOST", "local"))
    assert "--on cluster" in lab.refusal("run", "--dry-run", "job")
