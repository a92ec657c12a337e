"""The JSON Schemas, as a real validator reads them."""

import json
import tomllib
from pathlib import Path

import manual
import pytest
from harness import CHECKOUT
from jsonschema import Draft7Validator

JOB = "[jobs.a]\ncommand = 'x'\n"
MISTAKES = {
    "labq.toml": [
        "[job.a]\ncommand = 'x'",
        "name = 'alice'",
        JOB + "comand = 'x'",
        JOB + "reps = '3'",
        JOB + "reps = 0",
        JOB + "memory = 32",
        JOB + "memory = '32'",
        JOB + "time = '24:00'",
        JOB + "grid = { lr = 0.1 }",
        JOB + "fetch = 1",
        JOB + "resume = true\nsignal = 'KILL'",
        JOB + "on.lab.reps = 2",
        JOB + "env.on.lab.module = 'cuda'",
        "[env.container]\nimage = 'a'\nengine = 'lxc'",
        "[data.a]\npath = 'a'\nstage = 'yes'",
    ],
    "config.toml": [
        JOB,
        "[targets.lab]\nslots = 2",
        "[targets.lab]\nhosts = ['a']\naccount = 'b'",
        "[targets.lab]\nhosts = ['a']\nslurm = 'b'",
        "[targets.lab]\nhosts = ['a']\nhost.a.drive = '/d'",
        "[targets.local]\nhosts = ['a']",
        "[targets.local]\nmax_full = 120",
        "[targets.c]\nslurm = 'a'\ngpu_option = 'gpu'",
        "[notify]\non = ['start']",
    ],
}
ODD_BUT_SOUND = (
    JOB + "memory = '1.5 GiB'\ntime = '2H 30min'\nresume = true\nsignal = 'SigUsr1'\n"
    "signal_lead = '0-0:5'\ngpu_model = 3090\ngrid.shift = '-2..2'\n"
    "[targets.local]\nmax_full = '95%'"
)


@pytest.fixture
def validators(lab):
    found = {}
    for file, options in [("labq.toml", []), ("config.toml", ["--config"])]:
        printed = lab.labq("schema", *options).stdout
        assert (
            printed == (CHECKOUT / "docs/reference" / file).with_suffix(".schema.json").read_text()
        )
        Draft7Validator.check_schema(json.loads(printed))
        found[file] = Draft7Validator(json.loads(printed))
    return found


def test_the_docs_examples_templates_and_odd_spellings_are_valid(lab, validators):
    lab.describe(ODD_BUT_SOUND)
    lab.labq("notify")
    files = [*CHECKOUT.glob("examples/*/labq.toml"), *CHECKOUT.glob("crates/**/templates/*.toml")]
    texts = [block.text for block in manual.blocks() if block.language == "toml"]
    assert len(files) >= 5 and len(texts) >= 25
    for text in [ODD_BUT_SOUND, *texts, *map(Path.read_text, files)]:
        file = "config.toml" if manual.is_config(text) else "labq.toml"
        validators[file].validate(tomllib.loads(manual.completed(text)))


def test_the_schemas_and_labq_both_refuse_typical_mistakes(lab, validators):
    paths = {"labq.toml": lab.root, "config.toml": Path(lab.env["HOME"], ".config/labq")}
    for file, texts in MISTAKES.items():
        for text in texts:
            assert not validators[file].is_valid(tomllib.loads(text)), text
            (paths[file] / file).write_text(text)
            assert file in lab.refusal("notify"), text
        (paths[file] / file).unlink()
