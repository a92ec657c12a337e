"""`{--name}`, `{options}` and `{overrides}`. test_programs.py has real Hydra."""

import json
import sys

import pytest
from test_contract import user  # noqa: F401

PARSER = """
    import argparse, json, os
    parser = argparse.ArgumentParser()
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--clip", type=float, default=9)
    parser.add_argument("--layers", type=float, nargs="*")
    parser.add_argument("--batch-size", "--batch_size", type=int)
    parser.add_argument("--note")
    parser.add_argument("--out", default=os.environ["LABQ_OUT"])
    args = vars(parser.parse_args())
    with open(args.pop("out") + "/seen", "w") as file:
        json.dump(args, file)
"""
ROWS = """
    configs = [
        { amp = true, clip = -1e-5, layers = [64, -1e-5], batch_size = 8, note = "-x $(id) 'a'" },
        { amp = false, clip = "None", layers = [], note = "" },
        { note = "two  words *" },
    ]
"""
SEEN = [
    {"amp": True, "clip": -1e-5, "layers": [64, -1e-5], "batch_size": 8, "note": "-x $(id) 'a'"},
    {"amp": False, "clip": 9, "layers": [], "batch_size": None, "note": ""},
    {"amp": False, "clip": 9, "layers": None, "batch_size": None, "note": "two  words *"},
]
EACH = ["{--amp}", "{--clip}", "{--layers}", "{--batch-size}", "{--note}", "{--out}"]


@pytest.mark.parametrize(
    "command",
    [
        "python3 parse.py {options}",
        "true; python3 parse.py {options} | cat",
        "true; python3 parse.py " + " ".join(EACH),
        ["python3", "parse.py", *EACH],
        ["sh", "-c", "python3 parse.py {options}"],
    ],
    ids=range(5),
)
def test_values_reach_argparse_as_they_were_meant(lab, command):
    lab.write("parse.py", PARSER)
    lab.describe(f"[jobs.a]\ncommand = {json.dumps(command)}\n{ROWS}")
    assert "warning" not in lab.labq("run").stderr
    assert [json.loads(lab.saved(run, "seen")) for run in lab.runs()] == SEEN


def test_one_line_sweeps_a_flag_and_a_job_with_options_takes_a_new_parameter(lab):
    lab.write("parse.py", PARSER)
    lab.labq("run", "--name", "b", "-p", "amp=true,false", "--", "python3", "parse.py", "{options}")
    assert [json.loads(lab.saved(run, "seen"))["amp"] for run in lab.runs()] == [True, False]
    lab.describe("[jobs.a]\ncommand = 'python3 parse.py {options}'")
    lab.labq("run", "a", "-p", "clip=None,0.5")
    assert [json.loads(lab.saved(run, "seen"))["clip"] for run in lab.runs("a")] == [9, 0.5]


def test_overrides_are_spelt_as_hydra_spells_values(lab):
    values = ["-p", "clip=None", "-p", "opt.lr=1e-3", "-p", "id=007", "-p", "size=(8,4)"]
    lab.labq("run", "--name", "a", *values, "--", "printf '%s\\n' {overrides} > seen")
    seen = sorted(lab.saved("a.1.0", "seen").splitlines())
    assert seen == ["clip=null", "id='007'", "opt.lr=1e-3", "size=[8,4]"]


def test_mistakes_are_named_before_anything_runs(lab):
    said = lab.labq("run", "--dry-run", "-p", "rate=1,2", "--", "echo {--rat}").stderr
    assert "`{--rat}`" in said and "gives nothing" in said and "`rate`" in said
    assert "`-b`" in lab.refusal("run", "-p", "x=['a','-b']", "--", "echo {options}")
    assert not lab.runs()


def argparse_script(*lines):
    start = "import argparse\nON = True\nparser = argparse.ArgumentParser()"
    return "\n".join([start, *lines, "print(parser.parse_args().bias)"])


def dataclass_script(start, field, end):
    body = f"@dataclass\nclass Args:\n    lr: float = 0.1  # (the rate\n    {field}"
    helper = "def layer(bias=False): ..."
    return "\n".join(["from dataclasses import dataclass, field", start, body, helper, end])


HUGGING_FACE = "from transformers import HfArgumentParser, TrainingArguments"
# Programs in which `bias` is true by default, each with the flag that turns it off.
TURNED_OFF = {
    "argparse": (
        argparse_script(
            'parser.add_argument("--bias", action=argparse.BooleanOptionalAction, default=ON)'
        ),
        "no-bias",
    ),
    "argparse with two flags": (
        argparse_script(
            "parser.add_argument('--bias', action='store_true')",
            "parser.add_argument('--plain', dest='bias', action='store_false')",
            "parser.set_defaults(bias=True)",
        ),
        "plain",
    ),
    "argparse with one flag": (
        argparse_script("parser.add_argument('--no_bias', dest='bias', action='store_false')"),
        "no_bias",
    ),
    "transformers": (
        dataclass_script(
            HUGGING_FACE,
            'bias: bool | None = field(\n        default=True, metadata={"help": "a=b"}\n    )',
            "print(HfArgumentParser((Args,)).parse_args_into_dataclasses()[0].bias)",
        ),
        "no_bias",
    ),
    "click": (
        "import click\n@click.command()\n@click.option('--bias/--unbiased', default=True)\n"
        "def main(bias): print(bias)\nmain()",
        "unbiased",
    ),
    "typer": (
        "import typer\ndef main(\n    lr: float = 0.1,\n    bias: bool = typer.Option(True),\n):\n"
        "    print(bias)\ntyper.run(main)",
        "no-bias",
    ),
    "absl": (
        "from absl import app, flags\nflags.DEFINE_boolean('bias', True, 'help')\n"
        "app.run(lambda _: print(flags.FLAGS.bias))",
        "nobias",
    ),
    "tyro": (
        dataclass_script("import tyro", "bias: bool = True", "print(tyro.cli(Args).bias)"),
        "no-bias",
    ),
    "fire": ("import fire\ndef main(lr=0.1, bias=True): print(bias)\nfire.Fire(main)", "nobias"),
}
NET = ["--", "python3", "net.py", "{options}"]


def follow_the_advice(lab, library):
    script, flag = TURNED_OFF[library]
    lab.write("net.py", script)
    assert f"-p {flag}=true,false" in lab.refusal("run", "-p", "bias=true,false", *NET)
    lab.labq("run", "-p", f"{flag}=true,false", *NET)
    last_lines = [lab.labq("logs", run).stdout.splitlines()[-1] for run in lab.runs()]
    assert last_lines == ["False", "True"]


@pytest.mark.parametrize("library", TURNED_OFF)
def test_a_false_that_would_leave_a_true_default_is_refused(lab, library):
    script, flag = TURNED_OFF[library]
    lab.write("net.py", script)
    assert f"-p {flag}=true,false" in lab.refusal("run", "-p", "bias=true,false", *NET)
    lab.labq("run", "--dry-run", "-p", f"{flag}=true,false", "-p", "bias=true", *NET)


@pytest.mark.parametrize("library", [name for name in TURNED_OFF if "argparse" in name])
def test_the_advice_turns_the_option_off_in_argparse(lab, library):
    follow_the_advice(lab, library)


@pytest.mark.field
@pytest.mark.parametrize("library", ["transformers", "click", "typer", "absl"])
def test_the_advice_turns_the_option_off_in_other_libraries(lab, field, library):
    lab.env.update(field)
    follow_the_advice(lab, library)


@pytest.mark.field
def test_every_true_default_of_the_real_trainer_is_known(lab, field):
    lab.env.update(field)
    lab.write("net.py", f"{HUGGING_FACE}\nHfArgumentParser(TrainingArguments).parse_args()")
    listing = "print(*(it.name for it in fields(TrainingArguments) if it.default is True))"
    listed = lab.call("python3", "-c", f"{HUGGING_FACE}\nfrom dataclasses import *\n{listing}")
    assert "remove_unused_columns" in listed.stdout
    for name in listed.stdout.split():
        assert f"-p no_{name}=" in lab.refusal("run", "-p", f"{name}=false", *NET)


@pytest.mark.parametrize(
    ("declaration", "advice"),
    [
        ("'--bias', action='store_false'", "would be swapped"),
        ("'--bias', action='store_true', default=True", "BooleanOptionalAction"),
        ("'--bias', type=bool, default=True", "BooleanOptionalAction"),
        ("'--bias', type=parse_bool, default='true'", "--bias {bias}"),
        ("'--bias', action='store_true', default=len(__name__) > 1", "bias=None"),
        ("'--bias', action='store_true'", None),
        ("'--bias', action=argparse.BooleanOptionalAction", None),
        ("'--bias', dest='is_plain', action='store_false'", None),
    ],
    ids=range(8),
)
def test_the_refusal_fits_the_kind_of_option(lab, declaration, advice):
    lab.write("net.py", argparse_script(f"parser.add_argument({declaration})"))
    run = ["run", "--dry-run", "-p", "bias=false"]
    assert advice in lab.refusal(*run, *NET) if advice else lab.labq(*run, *NET)
    lab.labq(*run, "--", "python3 net.py --bias {bias}")


def test_defaults_are_found_through_shell_scripts_modules_and_imports(lab):
    lab.write("go.sh", 'python3 -m pkg.train "$@"')
    lab.write("src/pkg/train.py", f"{HUGGING_FACE}\nfrom .options import (\n  Args)")
    lab.write("src/pkg/options.py", TURNED_OFF["transformers"][0])
    command = ["--", "sh go.sh {options}"]
    assert "in src/pkg/options.py" in lab.refusal("run", "-p", "bias=false", *command)
    said = lab.refusal("run", "-p", "remove-unused-columns=false", *command)
    assert "-p no_remove_unused_columns=true,false" in said
    lab.labq("run", "--dry-run", "-p", "bf16=false", *command)


def test_a_true_default_is_found_in_a_settings_file(lab):
    lab.write("net.py", argparse_script("parser.add_argument('--bias', action='store_true')"))
    lab.write("base.yaml", "lr: 0.1\nbias: true  # as in the paper\namp: false")
    command = ["--", "python3 net.py --config=base.yaml {options}"]
    assert "base.yaml sets bias to true" in lab.refusal("run", "-p", "bias=false", *command)
    lab.labq("run", "--dry-run", "-p", "amp=false", *command)
    assert "base.yaml" in lab.refusal("run", "-p", "bias=false", "-p", "config=base.yaml", *NET)


def test_a_computed_default_of_a_parsed_function_is_not_taken_for_false(lab):
    lab.write("net.py", TURNED_OFF["typer"][0].replace("(True)", "(os.name == 'posix')"))
    assert "its default is computed" in lab.refusal("run", "-p", "bias=false", *NET)
    lab.labq("run", "--dry-run", "-p", "bias=true,None", *NET)


@pytest.mark.parametrize("program", ["python -m pip", "pip", "python wrapper.py", ".venv/bin/pip"])
def test_a_true_default_is_found_in_an_installed_package(lab, program):
    """pip stands here for any package with a script; its own options are optparse's."""
    lab.describe("" if "/" in program else "env.venv = '.venv'")
    program = program.replace(".venv", f"{lab.root}/.venv")
    lab.write("wrapper.py", "from pip._internal.cli.main import main\nmain()")
    lab.call(sys.executable, "-m", "venv", ".venv")
    (package,) = lab.root.glob(".venv/lib/*/site-packages/pip")
    (package / "_internal/cli/main.py").write_text(TURNED_OFF["argparse"][0])
    said = lab.labq("run", "-p", "bias=false", "--", f"{program} {{options}}", code=1).stderr
    assert "-p no-bias=true,false" in said


def test_a_true_default_is_found_in_a_package_that_only_the_target_has(bed, user):  # noqa: F811
    bed.put(bed.shared / "site/trainer/__main__.py", "from . import options")
    bed.put(bed.shared / "site/trainer/options.py", TURNED_OFF["argparse"][0])
    user.describe(f"""
        [jobs.a]
        command = "python3 -m trainer {{options}}"
        env.activate = "export PYTHONPATH={bed.shared}/site"
    """)
    said = user.labq(*user.run, "-p", "bias=true,false", code=1).stderr
    assert "trainer/options.py" in said and "-p no-bias=true,false" in said
    user.labq(*user.run, "-p", "no-bias=true,false")


def test_a_sweep_over_none_and_the_default_is_refused(lab):
    parser = "import argparse\nparser = argparse.ArgumentParser()\n"
    lab.write("a.py", f"{parser}parser.add_argument('--clip', type=float, default=1.0)")
    command = ["--", "python3", "a.py", "{options}"]
    assert "same runs as clip=1.0" in lab.refusal("run", "-p", "clip=None,1", *command)
    lab.labq("run", "-p", "clip=None,2", *command)
