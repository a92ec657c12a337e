"""`{--name}`, `{options}` and `{overrides}`. test_programs.py has real Hydra."""

import json

import pytest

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


def test_a_false_that_would_leave_a_true_default_is_refused(lab):
    flag = 'parser.add_argument("--bias", action=argparse.BooleanOptionalAction, default=True)'
    lab.write("net.py", f"import argparse\nparser = argparse.ArgumentParser()\n{flag}\n")
    lab.write("net.py", (lab.root / "net.py").read_text() + "print(parser.parse_args().bias)")
    command = ["--", "python3", "net.py", "{options}"]
    assert "-p no-bias=true,false" in lab.refusal("run", "-p", "bias=true,false", *command)
    lab.labq("run", "-p", "no-bias=true,false", *command)
    assert [lab.labq("logs", run).stdout for run in lab.runs()] == ["False\n", "True\n"]
