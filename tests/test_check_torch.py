"""torch against cards and drivers. Both torch and nvidia-smi are stand-ins."""

import json
import re
import subprocess
import sys

import fake_torch
import pytest
from checks import findings
from fake_torch import WITHOUT_PASCAL, WITHOUT_VOLTA
from harness import CHECKOUT

SMI = CHECKOUT / "tests/testbed/nvidia-smi"
PASCAL, AMPERE = "NVIDIA GeForce GTX 1080 Ti:11178:6.1", "NVIDIA A100-SXM4-40GB:40960:8.0"
TRAIN = "import os\nimport torch\nprint(os.environ['CUDA_VISIBLE_DEVICES'])\n"


def verdicts(found):
    return [f["code"].removeprefix("torch-") for f in found if f["code"] != "torch-newest"]


def commands(found):
    return re.findall(r"pip install torch==(\S+)", found[-1]["fix"])


@pytest.mark.parametrize(
    ("options", "expected", "reason"),
    [
        ("1.9.1+cu111 --gpu P100,A100", "works works", "sm_80"),
        ("1.10.0+cu111 --gpu P100 --gpu A100", "works works", "sm_60"),
        ("1.12+cu113 --gpu P100,A100 --driver 470.57", "works works", "470.57"),
        ("1.12+cu116 --gpu P100,A100", "may-fail may-fail", "reported to fail"),
        ("1.12+cu116 --gpu P100,A100 --driver 470.57", "may-fail may-fail", "510.39.01"),
        ("1.12+cu102 --gpu P100,A100", "works cannot-work", "no code for capability 8.0"),
        ("latest --python 3.8 --gpu A100 --driver 470.57", "cannot-work", "2.4.1+cu121"),
        ("2.4.1 --gpu A100 --driver 470.57", "cannot-work", "needs driver 525"),
        ("1.12+cu113 --gpu K40c", "cannot-work", "no official wheel runs on K40c"),
        ("1.6.0+cu101 --gpu 1080ti --driver 430.64", "works", "430.64"),
        ("1.6.0 --gpu 1080ti --driver 430.64", "cannot-work", "440.33"),
        ("2.7 --gpu M40,P100", "works works", "cu126"),
        ("2.8 --gpu M40,P100,V100", "cannot-work cannot-work works", "2.14.1+cu126"),
        ("2.10 --gpu V100", "works", "sm_70"),
        ("2.11 --gpu V100", "cannot-work", "2.14.1+cu126"),
        ("2.14+cu126 --gpu M40,P100,V100", "works works works", "sm_50"),
        ("2.4+cpu --gpu A100", "cannot-work", "without CUDA"),
        ("1.12+cu113 --gpu A100 --python 3.12", "cannot-work", "Python 3.7 to 3.10"),
        ("2.8 --gpu P100,B200", "cannot-work works", "no one wheel"),
        ("3.1+cu140 --gpu K40c --driver 390", "unknown", "1.6.0 to 2.16.0"),
        ("2.8 --gpu Z9000", "unknown", "--gpu 8.6"),
    ],
)
def test_known_cases(lab, options, expected, reason):
    found = findings(lab, "--torch", *options.split())
    assert verdicts(found) == expected.split()
    assert reason in json.dumps(found)


def test_a_gpu_that_no_wheel_suits_leaves_the_others_their_advice(lab):
    """Case A16."""
    found = findings(lab, "--torch", "latest", "--gpu", "Tesla K40c,Titan Xp,Titan V")
    assert commands(found) == ["2.14.1+cu126"]
    assert "no official wheel runs on Tesla K40c" in found[0]["fix"]
    found = findings(lab, "--torch", "latest", "--gpu", "B200,P100")
    assert commands(found) == ["2.16.0+cu132", "2.14.1+cu126"]


def test_the_advised_build_is_the_newest_that_suits_and_passes_the_check_itself(lab):
    for options, expected in [
        ("--gpu P100,A100", ["2.14.1+cu126"]),
        ("--gpu P100,A100 --python 3.8", ["2.4.1+cu121"]),
        ("--gpu H100 --driver 595.50", ["2.16.0+cu132"]),
        ("--gpu P100,A100 --driver 470.57", ["1.12.1+cu113", "2.7.1+cu118"]),
    ]:
        advised = commands(findings(lab, "--torch", "1.12+cu102", *options.split()))
        assert advised == expected
        assert set(verdicts(findings(lab, "--torch", advised[0], *options.split()))) == {"works"}


def test_nonsense_is_refused_with_an_example(lab):
    assert "1.12+cu113" in lab.refusal("check", "--torch", "banana")
    assert "470.57" in lab.refusal("check", "--torch", "2.4", "--driver", "R470")
    assert "Driver Version" in lab.refusal("check", "--torch", "2.4", "--driver", "12.2")


def install(folder, build, **more):
    for name, text in fake_torch.files(**build, **more).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def make_venv(folder, build=None, python=sys.executable, **more):
    """Gives its site-packages."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True, umask=0o022)
    (site,) = folder.glob("lib/*/site-packages")
    if build:
        install(site, build, **more)
    return site


def give_cards(lab, driver, *cards):
    described = subprocess.check_output([SMI, "--describe", driver, *cards])
    (lab.folder / "gpus.json").write_bytes(described)
    (lab.folder / "bin").mkdir()
    (lab.folder / "bin/nvidia-smi").symlink_to(SMI)
    lab.env["TESTBED_GPUS"] = str(lab.folder / "gpus.json")
    lab.env["PATH"] = f"{lab.folder}/venv/bin:{lab.folder}/bin:{lab.env['PATH']}"


def test_the_installed_torch_is_read_without_a_card_or_an_import(lab, old_python):
    assert verdicts(findings(lab, "--gpu", "A100")) == ["missing"]
    # Later than the table, and unlike any wheel.
    build = {"version": "3.0.0a0", "cuda": "12.6", "targets": "sm_35 sm_80 sm_90"}
    make_venv(lab.folder / "venv", build, old_python)
    lab.env["PATH"] = f"{lab.folder}/venv/bin:{lab.env['PATH']}"
    assert verdicts(findings(lab, "--gpu", "K40c,P100")) == ["works", "cannot-work"]
    assert not lab.marked("imports") and not list(lab.root.iterdir())


def test_a_torch_whose_files_do_not_tell_is_imported_once_for_each_installation(lab):
    site = make_venv(lab.folder / "venv", WITHOUT_PASCAL, readable=False)
    lab.describe(f"env.venv = '{lab.folder}/venv'")
    for _ in range(2):
        assert verdicts(findings(lab, "--gpu", "V100")) == ["works"]
    assert lab.marked("imports") == ["probe"]
    install(site, WITHOUT_VOLTA, readable=False)
    assert verdicts(findings(lab, "--gpu", "V100")) == ["cannot-work"]

    (site / "torch/__init__.py").write_text("raise ImportError('no libcudnn.so.9')")
    assert "no libcudnn.so.9" in findings(lab, "--gpu", "V100")[0]["message"]


def test_runs_keep_off_the_card_that_their_torch_cannot_use_and_other_jobs_get_it(lab):
    give_cards(lab, "570.86.15", PASCAL, AMPERE)
    make_venv(lab.folder / "venv", WITHOUT_PASCAL)
    lab.write("train.py", TRAIN)
    lab.describe("""
        jobs.train = { command = "python train.py", gpus = 1, reps = 3 }
        jobs.call = { command = "printenv CUDA_VISIBLE_DEVICES", gpus = 2 }
    """)
    said = lab.labq("run").stderr
    assert "cannot work on the NVIDIA GeForce GTX 1080 Ti" in said and "2.14.1+cu126" in said
    assert [log["text"] for log in lab.json("logs", "train")["logs"]] == ["1\n"] * 3
    assert lab.json("logs", "call")["logs"][0]["text"] == "0,1\n"
    assert "probe" not in lab.marked("imports")

    pair = ["run", "train", "--gpus", "2", "--rerun", "all"]
    assert "train.py imports torch" in lab.refusal(*pair)
    assert lab.states("train") == ["done"] * 3
    lab.env["LABQ_TORCH"] = "0"
    lab.labq(*pair)


USES = {
    "nested": "python -u -W ignore nested.py --lr 1",
    "module": "python -m pkg",
    "wrapped": "X=1 timeout 60 bash job.sh",
    "inline": "cd pkg && python -c 'from net import x'",
    "library": "python library.py",
    "tool": "trainer --fit",
    "profiled": "ls --some-profiler python train.py",
    "launched": "python plain.py train.py",
    "rooted": "PYTHONPATH=pkg:$PYTHONPATH python -c 'import net'",
    "dynamic": "python dynamic.py",
    "variable": "$RUNNER go",
    "loaded": "module load cuda/9.0; python train.py",
}
DOES_NOT = {
    "binary": "ls -l train.py | wc",
    "plain": "python plain.py --model torch > {out}/log 2>&1",
}


def test_a_job_counts_as_using_torch_unless_its_code_shows_otherwise(lab):
    give_cards(lab, "570.86.15", PASCAL)
    site = make_venv(lab.folder / "venv", WITHOUT_PASCAL)
    make_venv(lab.folder / "other")
    for module, name, needs in [
        ("bolt", "bolt_ai", "middle"),
        ("middle", "middle", "torch (>=2)"),
        ("arrays", "arrays", "torch; extra == 'test'"),
    ]:
        (site / f"{module}.py").touch()
        (site / f"{name}-1.dist-info").mkdir()
        (site / f"{name}-1.dist-info/METADATA").write_text(f"Requires-Dist: {needs}\n")
        (site / f"{name}-1.dist-info/RECORD").write_text(f"{module}.py,,\n")
    tool = lab.folder / "venv/bin/trainer"
    tool.write_text(f"#!{tool.parent}/python\nfrom bolt import main\n")
    tool.chmod(0o755)
    for name, text in {
        "train.py": TRAIN,
        "nested.py": "import pkg.fit",
        "pkg/__init__.py": "",
        "pkg/__main__.py": "from . import fit",
        "pkg/fit.py": "def main():\n    from .net import x",
        "pkg/net.py": "import torch.nn as x",
        "job.sh": '# a comment\nset -e\nif true; then python "train.py"; fi',
        "library.py": "import arrays, bolt",
        "dynamic.py": "import importlib\nimportlib.import_module(input())",
        "plain.py": "import json, arrays, absent\n# import torch",
    }.items():
        lab.write(name, text)
    other = f"{lab.folder}/other/bin/python"
    jobs = {
        **USES,
        **DOES_NOT,
        "other": f"{other} plain.py",
        "lacking": f"{other} train.py",
        "switched": f"export PATH={lab.folder}/other/bin:$PATH; python train.py",
        "entered": "conda run -n x python train.py",
    }
    lines = [f"jobs.{name} = {{ command = {json.dumps(c)}, gpus = 1 }}" for name, c in jobs.items()]
    lines.append("jobs.function = { python = 'pkg.fit:main', gpus = 1 }")
    lines.append("jobs.off = { python = 'pkg.fit:main', gpus = 1, env.vars.LABQ_TORCH = 0 }")
    lines.append("jobs.forced = { command = 'true', gpus = 1, env.vars.LABQ_TORCH = 1 }")
    lab.describe("\n".join(lines))
    about_torch = [f for f in findings(lab) if f["code"].startswith("torch-")]
    assert {re.match(r"\w+", f["message"])[0]: f["code"] for f in about_torch} == {
        **dict.fromkeys([*USES, "function", "forced"], "torch-cannot-work"),
        **dict.fromkeys([*DOES_NOT, "other"], "torch-unused"),
        **dict.fromkeys(["entered", "off"], "torch-unchecked"),
        **dict.fromkeys(["lacking", "switched"], "torch-missing"),
    }


def test_a_job_that_may_not_use_torch_is_warned_and_not_refused(lab):
    give_cards(lab, "570.86.15", PASCAL)
    make_venv(lab.folder / "venv", WITHOUT_PASCAL)
    lab.write("tool.py", "import subprocess")
    for command in ("python tool.py", "find . -name '*.pod5' | wc -l"):
        assert "all the same" in lab.labq("run", "--gpus", "1", "--", command).stderr


def test_a_build_without_cuda_is_refused_unless_another_library_may_use_the_card(lab):
    give_cards(lab, "570.86.15", AMPERE)
    make_venv(lab.folder / "venv", {"version": "2.8.0+cpu", "cuda": None, "targets": ""})
    run = ["run", "--gpus", "1", "--", "python", "train.py"]
    lab.write("train.py", TRAIN)
    assert "built without CUDA" in lab.refusal(*run)
    lab.write("train.py", TRAIN + "def fit():\n    import jax\n")
    assert "may fail" in lab.labq(*run).stderr


def prepare_training(bed, build):
    """Gives its site-packages."""
    bed.put(bed.marks / "imports", "", mode=0o666)
    bed.alice.write("train.py", TRAIN)
    return make_venv(bed.shared / "venv", build, "/usr/bin/python3")


def set_cards(bed, host, driver, *cards):
    with bed.gpus(host) as state:
        state.update(json.loads(subprocess.check_output([SMI, "--describe", driver, *cards])))


@pytest.mark.parametrize("drive", [False, True])
def test_pascal_hosts_and_cards_are_left_out_of_a_build_without_pascal(bed, drive):
    alice = bed.alice
    alice.target(["lab1", "lab2", "inner"], f"drive = '{bed.drive}'" if drive else "")
    set_cards(bed, "lab1", "570.86.15", PASCAL, AMPERE)
    # Its driver does not tell the capability.
    set_cards(bed, "lab2", "470.256.02", PASCAL, PASCAL)
    set_cards(bed, "inner", "570.86.15", PASCAL)
    prepare_training(bed, WITHOUT_VOLTA)
    # The second job keeps the old hosts in the submission.
    alice.describe(f"""
        env.venv = '{bed.shared}/venv'
        jobs.train = {{ command = "python train.py", gpus = 1, reps = 4 }}
        jobs.old = {{ command = "true", gpu_model = "1080ti", reps = 3 }}
    """)

    said = alice.labq("run", "--on", "lab").stderr
    assert "GTX 1080 Ti of lab1, lab2, inner: it has no code for capability 6.1" in said
    assert {run["host"] for run in alice.runs("train").values()} == {"lab1"}
    assert [log["text"] for log in alice.json("logs", "train")["logs"]] == ["1\n"] * 4

    refusal = alice.refusal("run", "train", "-r", "5", "--on", "lab:lab2")
    assert "cannot work" in refusal and "pip install torch==" in refusal
    assert len(alice.runs("train")) == 4
    levels = {f["code"]: f["severity"] for f in findings(alice, "--on", "lab", "--job", "train")}
    wheel = findings(alice, "--torch", "2.8", "--on", "lab")
    assert verdicts(wheel) == ["cannot-work", "works", "cannot-work", "cannot-work"]
    assert "of lab2" in wheel[2]["message"] and "not 470.256.02" in wheel[2]["message"]
    assert (levels["torch-works"], levels["torch-cannot-work"]) == ("note", "warning")


def test_a_ludwig_job_keeps_off_old_cards_although_it_asks_for_none(bed):
    alice = bed.alice
    prepare_training(bed, WITHOUT_VOLTA)
    alice.target(["lab1", "lab2"], f"python = '{bed.shared}/venv/bin/python'")
    alice.write("project/params.py", "param2requests = {'n': [1, 2, 3]}\nparam2default = {'n': 0}")
    alice.write("project/job.py", "def main(param2val):\n    import train\n    return []")
    assert "cannot work on the NVIDIA TITAN V of lab1" in alice.labq("run", "--on", "lab").stderr
    assert [log["text"][:2] for log in alice.json("logs", "ludwig")["logs"]] == ["1\n"] * 3
    assert {run["host"] for run in alice.runs().values()} == {"lab1"}


@pytest.mark.bed(SLURM=1, ACCT=0, N1_GPU="p100")
def test_a_cluster_is_asked_for_the_model_that_works_whatever_cuda_module_is_loaded(bed):
    alice = bed.alice
    alice.cluster()
    prepare_training(bed, WITHOUT_PASCAL)
    bed.put_module("cuda", 'setenv("CUDA_VERSION", "9.0")', 'setenv("CUDA_HOME", "/opt/cuda-9.0")')
    bed.put_module("pytorch", f'prepend_path("PATH", "{bed.shared}/venv/bin")')
    alice.describe("""
        env.modules = ["cuda", "pytorch"]
        jobs.train = { command = "python train.py", gpus = 1, reps = 4, time = "2h" }
    """)
    said = alice.labq("run", "--on", "c").stderr
    assert "cannot work on the p100 of c" in said and "labq asks for a100" in said
    assert set(bed.slurm("squeue", "-h", "--states=CD,CG,R", "-o", "%N")) == {"n2"}

    more = ["run", "--on", "c", "-r", "5"]
    assert "cannot work on the p100" in alice.refusal(*more, "--gpu-model", "p100")
    alice.cluster("sbatch.gres = 'gpu:p100:1'")
    assert "cannot work on the p100" in alice.refusal(*more)
    assert len(alice.runs()) == 4
    assert verdicts(findings(alice, "--on", "c", "--gpu", "H100")) == ["cannot-work"]
    assert sorted(verdicts(findings(alice, "--on", "c", "--torch", "2.8"))) == [
        "cannot-work",
        "works",
    ]


def test_the_torch_in_a_container_counts_and_not_the_hosts(bed):
    alice = bed.alice
    alice.target(["lab1"])
    # The image borrows the host's Python, and has a torch of its own on that one's path.
    image = bed.shared / "image"
    install(image / "opt", WITHOUT_VOLTA)
    for folder in ("usr", "etc", ".singularity.d/env"):
        (image / folder).mkdir(parents=True)
    for link in ("bin", "lib", "lib64"):
        (image / link).symlink_to(f"usr/{link}")
    (image / ".singularity.d/env/90-environment.sh").write_text("export PYTHONPATH=/opt")
    alice.write("train.py", TRAIN)
    alice.describe(f"""
        env.activate = 'PATH={bed.apptainer()}:$PATH; export APPTAINER_BIND=/usr'
        env.container = {{ image = '{image}' }}
        jobs.train = {{ command = "python3 train.py", gpu_model = "titan v" }}
    """)
    assert "torch 2.7.1+cu118 cannot work" in alice.refusal("run", "--on", "lab")
