"""A comma parts the values of `-p` only where it stands outside brackets and quotes."""

import pytest
from test_results import rows, store


@pytest.mark.parametrize(
    "values",
    [
        ["range(0,1,0.25)"],
        ["{a:1,b:2}"],
        ["loguniform(1e-5,1e-2)"],
        ["Compose([Flip(0,1),Crop({h:8,w:8})])", "none", "[relu,gelu]"],
        ["[0,1)", "(0,1]", "x[é,1]"],
        ["'a,b'", "it's", "that's"],
    ],
    ids=",".join,
)
def test_each_value_reaches_the_program_whole(lab, values):
    typed = "x=" + ",".join(values)
    lab.labq("run", "--name", "a", "-p", typed, "--", "printf %s {x} > {out}/x")
    assert [lab.saved(run, "x") for run in lab.runs()] == values


def test_a_call_that_other_tools_expand_is_pointed_out(lab):
    said = lab.labq("run", "--dry-run", "-p", "x=range(0,1,0.25)", "--", "echo", "{x}").stderr
    assert "is one value" in said and "would start 1 run" in said


def test_a_condition_takes_such_a_value_whole(lab):
    for number, value in enumerate(["f(1,2)", "f(1", "2)"], 1):
        store(lab, number, {"x": value}, [[number]])
    assert [row["mean"] for row in rows(lab, "-w", "x=f(1,2)")] == [1]
