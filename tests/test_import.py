"""`labq import`: the job that it writes does what the script did."""

import json
import subprocess
import sys
import textwrap
import tomllib

import pytest
from bed import on_slurm
from harness import CHECKOUT, until

FOLDS = """\
#!/bin/bash -l
#SBATCH --job-name="fold sweep"
#SBATCH --account=def-smith
#SBATCH --partition=main
#SBATCH --time=0-00:05
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=100M
#SBATCH --gres=gpu:a100:1
#SBATCH --array=1-5:2%2
#SBATCH --output=%A_%a.log
#SBATCH --comment=imported
#SBATCH --export=ALL,FROM_HEADER=1

cd $SLURM_SUBMIT_DIR
module load tool/1
export GREETING="it's {out}"
export THREADS=$SLURM_CPUS_PER_TASK
NEXT=$((SLURM_ARRAY_TASK_ID + 1))
srun sh -c 'echo "$0 $GREETING $THREADS $FROM_HEADER $TOOL {seed}"' $NEXT > result-$NEXT
"""


def imported(lab, script, *args):
    lab.write("job.sh", script)
    result = lab.labq("import", "job.sh", "--dry-run", *args)
    (job,) = tomllib.loads(result.stdout)["jobs"].values()
    return job, result.stderr


@on_slurm
def test_the_job_gives_on_slurm_what_the_script_gives(bed):
    alice = bed.alice
    alice.move_to_login_node()
    alice.cluster(login="local")
    bed.put_module("tool", 'setenv("TOOL", "loaded")')
    alice.write("job.sh", FOLDS)
    alice.call("sbatch", "job.sh")
    until(lambda: not bed.queue())
    expected = {}
    for path in list(alice.root.glob("result-*")):
        expected[path.name] = path.read_text()
        path.unlink()
    assert expected["result-4"] == "4 it's {out} 2 1 loaded {seed}\n" and len(expected) == 3

    alice.labq("import", "job.sh")
    plan = alice.labq("run", "--on", "c", "--dry-run")
    for option in ("account=def-smith", "partition=main", "comment=imported", "gpu:a100:1"):
        assert option in plan.stdout + plan.stderr
    alice.labq("run", "--on", "c")
    names = {run: f"result-{row['params']['task'] + 1}" for run, row in alice.runs().items()}
    assert {name: alice.saved(run, name) for run, name in names.items()} == expected


def test_it_carries_the_header_and_the_environment(lab):
    job, said = imported(lab, FOLDS)
    assert job.pop("command").startswith("NEXT=$((SLURM_ARRAY_TASK_ID + 1))\nsh -c ")
    assert job == {
        "strict": False,
        "grid": {"task": [1, 3, 5]},
        "gpus": 1,
        "gpu_model": "a100",
        "cpus": 2,
        "memory": "200M",
        "time": "5m",
        "account": "def-smith",
        "partition": "main",
        "sbatch": {"comment": "imported"},
        "env": {
            "modules": ["tool/1"],
            "vars": {
                "GREETING": "it's {{out}}",
                "THREADS": "{cpus}",
                "SLURM_ARRAY_TASK_ID": "{task}",
                "FROM_HEADER": "1",
            },
        },
    }
    assert "`--output=%A_%a.log`" in said and "-j 2" in said
    assert not (lab.root / "labq.toml").exists()


def test_the_job_runs_here_in_its_environment(lab):
    """From a folder below the root, and from a script that Windows saved."""
    lab.describe("")
    lab.call(sys.executable, "-m", "venv", "--without-pip", lab.folder / "venv")
    lab.write("sub/a.py", "import os, sys\nprint(sys.prefix, os.environ['SLURM_ARRAY_TASK_ID'])")
    script = f"""\
        #!/bin/bash -e
        #SBATCH -a 0-1
        cd {lab.root}/sub/
        source {lab.folder}/venv/bin/activate
        srun -u python $SLURM_SUBMIT_DIR/a.py > $SLURM_TMPDIR/said
        cat - $SLURM_TMPDIR/said > said <<'END'
        ''' \\n $HOME
        END
        echo $SLURM_TMPDIR > $MARKS/scratch
    """
    (lab.root / "sub/2 go.sh").write_text(textwrap.dedent(script), newline="\r\n")
    lab.labq("import", "2 go.sh", cwd=lab.root / "sub")
    assert "warning" not in lab.labq("run").stderr
    assert lab.saved("job-2-go.2.0", "sub/said") == f"''' \\n $HOME\n{lab.folder}/venv 1\n"
    assert not (lab.root / lab.marked("scratch")[0]).exists()


def test_a_script_in_another_language_is_run_as_a_file(lab):
    lab.write("a.py", "#!/usr/bin/env python3\n#SBATCH -t 1\nopen('made', 'w').write('it')\n")
    lab.labq("import", "a.py")
    lab.labq("run")
    assert lab.saved("a.1.0", "made") == "it"


@pytest.mark.parametrize(
    "lines, env",
    [
        (
            'module purge\nmodule load a\neval "$(conda shell.bash hook)"\nconda activate ml',
            {
                "activate": ["module purge", "module load a", 'eval "$(conda shell.bash hook)"'],
                "conda": "ml",
            },
        ),
        (
            "module load a b\n. ~/v/bin/activate\nexport PATH=~/bin:$PATH",
            {"modules": ["a", "b"], "activate": [". ~/v/bin/activate", "export PATH=~/bin:$PATH"]},
        ),
        ("V=~/v\nsource $V/bin/activate", None),
        ("cd sub\nsource v/bin/activate", None),
        ("./prepare\nmodule load a\nexport A=1", None),
        ("export A=1\nexport A=2\n[ -d x ] && export B=1", None),
    ],
)
def test_only_lines_that_can_go_first_move_to_env(lab, lines, env):
    job, _ = imported(lab, f"#!/bin/bash\n{lines}\n./a\n")
    assert job.get("env") == env
    assert job["command"] == ("./a" if env else f"{lines}\n./a\n")


def test_it_says_what_it_leaves_out(lab):
    script = """\
        #!/bin/bash
        #SBATCH --ntasks-per-node=4 --gres=gpu:4,lscratch:10 --mem=0 -t 0
        #SBATCH -d afterok:7 --signal=USR1@90 --exclusive --wait
        export HF_TOKEN=hf_abc
        #SBATCH --qos=late
        cd /scratch/me
        srun python a.py $1 --id $SLURM_JOB_ID
    """
    job, said = imported(lab, script)
    assert job["sbatch"] == {"gres": "lscratch:10", "mem": 0, "exclusive": True}
    assert job["env"] == {"secrets": ["HF_TOKEN"]} and "hf_abc" not in json.dumps(job)
    left_out = [line for line in said.splitlines() if "not carried over" in line]
    named = ["line 5", "HF_TOKEN", "$SLURM_JOB_ID", "--time", "4 tasks", "afterok:7"]
    named += ["--signal", "--wait"]
    assert len(left_out) == len(named) and all(map(str.__contains__, left_out, named)), said
    assert all(text in said for text in ("cd /scratch/me", "arguments", "needs Slurm"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_appends_and_refuses_a_taken_name(lab, encoding):
    path = lab.root / "labq.toml"
    before = "# mine\r\n[jobs.job]\r\ncommand = 'true'  # no line end".encode(encoding)
    path.write_bytes(before)
    lab.write("job.sh", "#!/bin/sh\necho {task} {rep} > out\necho b >> out\n")
    assert "--name" in lab.refusal("import", "job.sh")
    assert "name of a job" in lab.refusal("import", "job.sh", "--name", "a b")
    assert path.read_bytes() == before
    lab.labq("import", "job.sh", "--name", "other")
    assert path.read_bytes().startswith(before)
    lab.labq("run")
    assert lab.states() == ["done", "done"] and lab.saved("other.1.0", "out") == "{task} {rep}\nb\n"


def test_it_refuses_what_it_cannot_understand(lab):
    lab.write("job.sh", "#!/bin/sh\n#SBATCH --mem=1.5G\n./a\n")
    assert "line 2" in lab.refusal("import", "job.sh")
    lab.write("job.sh", "#!/bin/sh\n#SBATCH --mem=1G\nmodule load a\n")
    assert "no command" in lab.refusal("import", "job.sh")
    assert not (lab.root / "labq.toml").exists()


def test_every_sound_script_becomes_a_job_of_valid_shell(lab):
    scripts = (CHECKOUT / "tests/data/sound-scripts.txt").read_text().split("==> ")[1:]
    for title, _, text in (script.partition("\n") for script in scripts):
        (lab.root / "job.sh").write_text(text)
        lab.labq("import", "job.sh", "--name", title.split()[0])
    jobs = tomllib.loads((lab.root / "labq.toml").read_text())["jobs"]
    assert len(jobs) == len(scripts)
    for job in jobs.values():
        assert lab.call("bash", "-n", "-c", job["command"]).stderr == ""


def test_paths_above_the_project_are_named_and_a_count_is_no_secret(lab):
    lab.write("job.sh", "#!/bin/sh\nexport MAX_TOKEN=512\n./train --data ../data\n")
    result = lab.labq("import", "job.sh", "--dry-run")
    assert "512" in result.stdout and "above the project" in result.stderr


@on_slurm
def test_a_script_for_two_nodes_starts_the_tasks_that_it_starts_under_sbatch(bed):
    alice = bed.alice
    alice.cluster()
    script = """\
        #!/bin/bash
        #SBATCH -N 2 --ntasks-per-node=2 --cpus-per-task=1 -t 5
        echo once on $SLURM_NNODES nodes
        srun sh -c 'echo $(hostname) $SLURM_PROCID of $SLURM_NTASKS with $SLURM_CPUS_PER_TASK'
    """
    alice.write("job.sh", script)
    assert "not carried over" not in alice.labq("import", "job.sh").stderr
    alice.labq("run", "--on", "c")
    bed.put(bed.home("login") / "job.sh", textwrap.dedent(script))
    subprocess.run(bed.on("login", "alice", "sbatch", "--wait", "-o", "said", "job.sh"), check=True)
    expected = sorted((bed.home("login") / "said").read_text().splitlines())
    assert sorted(alice.labq("logs", "job.1.0").stdout.splitlines()) == expected
    assert len(expected) == 5 and "n2 3 of 4 with 1" in expected
