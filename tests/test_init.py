"""`labq init` writes a job for what a folder holds."""

import os
import tomllib

import pytest

ARGPARSE = """
    '''Call it as parser.add_argument("--in-a-docstring", default="x").'''
    import argparse, os
    open(os.environ["MARKS"] + "/ran", "a").close()

    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=3e-4, help="the rate, (in # per step")
    parser.add_argument(
        "-b", "--batch-size",  # not "--other"
        type=int,
        default=1_024,
    )
    parser.add_argument('--model_name', default='résnet', choices=['résnet', 'vit'])
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--no-cuda", dest="cuda", action="store_false")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output_dir", default="out")
    # parser.add_argument("--commented", default="x")
    parser.add_argument("--untyped", default=5)
    parser.add_argument("--steps", type=int, default=1e5)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--layers", type=int, nargs="+", default=[8, 4])
    parser.add_argument("--shuffle", type=bool, default=True)
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("--api-key", default="hunter2")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--fast", default="a")
    either.add_argument("--slow", default="b")
    print(vars(parser.parse_args()))
"""
HYDRA = """
    import hydra

    @hydra.main(version_base=None, config_path="../conf", config_name="config")
    def main(cfg): ...
"""
BATCH = "#!/bin/bash\n#SBATCH --job-name=fit\n#SBATCH --time=0:10:00\necho fitted > said\n"


def init(lab):
    """What it said, and its only job. `labq run` must take that."""
    said = lab.labq("init").stderr
    (job,) = tomllib.loads((lab.root / "labq.toml").read_text())["jobs"].values()
    assert lab.json("run", "--dry-run")["start"]
    return said, job


def test_the_example_gives_a_table_and_is_never_overwritten(lab):
    lab.write("plot.py", "import argparse\nargparse.ArgumentParser().add_argument('--dpi')")
    os.mkfifo(lab.root / "train.py")
    (lab.root / "garbled.py").write_bytes(b"\xff'''\\\xc3 .add_argument((\"")
    assert "an example" in init(lab)[0]
    lab.labq("run")
    assert "Best: lr=0.1" in lab.labq("results").stdout
    written = (lab.root / "labq.toml").read_text()
    lab.write("main.py", ARGPARSE)
    assert "already" in lab.refusal("init") and (lab.root / "labq.toml").read_text() == written


def test_an_argparse_script_is_read_and_not_run(lab):
    lab.write("train.py", ARGPARSE)
    lab.write("pretrain.py", ARGPARSE)
    lab.write("job.sbatch", BATCH)
    said, job = init(lab)
    assert job["command"] == "python train.py {options} --seed {seed} --output_dir {out}"
    assert job["defaults"] == {
        "lr": 3e-4,
        "batch-size": 1024,
        "model_name": "résnet",
        "amp": False,
        "no-cuda": False,
    }
    assert "# grid = { lr = [0.0003, 3e-5] }" in (lab.root / "labq.toml").read_text()
    assert "train.py, which uses argparse" in said and "pretrain.py" in said
    assert "`labq import job.sbatch`" in said and not (lab.marks / "ran").exists()
    lab.labq("run", "-p", "amp=true")
    seen = lab.labq("logs", "train.1.0").stdout
    assert "'batch_size': 1024, 'model_name': 'résnet', 'amp': True, 'cuda': True" in seen


def test_what_a_script_requires_is_pointed_out(lab):
    lab.write("net/__init__.py", "")
    script = """
        parser.add_argument("corpus")
        parser.add_argument("extra", nargs="?")
        parser.add_argument("--size", required=True, choices=("small", "large"))
        parser.add_argument("--vocabulary", required=True)
    """
    lab.write("net/train.py", script)
    said, job = init(lab)
    assert job["command"] == "python -m net.train CHANGE-ME {options}"
    assert job["defaults"] == {"size": "small", "vocabulary": "CHANGE-ME"}
    assert "needs corpus, --vocabulary" in said


def test_a_hydra_application_gets_overrides(lab):
    lab.write("src/my app.py", HYDRA)
    config = (
        "defaults:\n  - db: a\nseed: 1\noptim:\n  lr: 0.01  # fast\ndata:\n  seed: 2\n  root: ???"
    )
    lab.write("conf/config.yaml", config)
    said, job = init(lab)
    assert job["command"] == "python 'src/my app.py' {overrides} seed={seed}"
    assert job["defaults"] == {"data.root": "CHANGE-ME"} and "uses Hydra" in said
    assert '# grid = { "optim.lr" = [0.01, 0.001] }' in (lab.root / "labq.toml").read_text()


@pytest.mark.parametrize(
    ("script", "command"), [("main.py", "uv run python main.py"), ("src/a/b.py", "uv run fit")]
)
def test_a_uv_project_runs_through_uv(lab, script, command):
    lab.write("pyproject.toml", '[project]\nname = "a"\n[project.scripts]\nfit = "a.b:main"\n')
    lab.write("uv.lock", "version = 1\n")
    lab.write(script, "print('hello')")
    said, job = init(lab)
    assert job["command"] == command and "uv project" in said


def test_a_batch_script_is_imported_and_a_broken_one_is_named(lab):
    lab.write("broken.sh", "#!/bin/bash\n#SBATCH --no-such-option\ntrue\n")
    lab.write("slurm/job.slurm", BATCH)
    said, job = init(lab)
    assert "cannot import broken.sh" in said and "slurm/job.slurm" in said and "time" in job
    lab.labq("run")
    assert lab.saved("fit.1.0", "said") == "fitted\n"
