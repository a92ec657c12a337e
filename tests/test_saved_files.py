"""Files as people save them give what clean ones give, or a message that names the cause."""

import json
import os
import unicodedata
from pathlib import Path

import pytest
import yaml
from test_environments import make_wheel

FORMS = {
    "clean": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n") + "  \n\n").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "Windows-1252": lambda text: text.encode("cp1252"),
}
RUN = "runs/param_001/2020-01-02-03:04:05_num0"


def save(path, text, form):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(FORMS[form](text))


def but(*names):
    return [form for form in FORMS if form not in names]


def finish_a_run(lab):
    (lab.root / RUN).mkdir(parents=True)
    lab.write("runs/param_001/param2val.yaml", "x: 1\n")


def curves(lab):
    result = lab.labq("results", "-f", "curves")
    found = json.loads(result.stdout)["curves"]
    return {curve["metric"]: (curve["steps"], curve["values"]) for curve in found}, result.stderr


DESCRIPTION = """\
# Modèle
[jobs.a]
command = ["echo", "{city}"]
grid.city = ["Zürich"]
memory = "1.5gB"
time = "2H 30Min"
"""
TARGETS = """\
name = "Zoë"
[targets.cluster]
slurm = "local"
max_time = "1Day"
[targets.local]
max_full = 100
memory = "1 gib"
"""
REFUSED_TOML = {"CR": "end in CR alone", "Windows-1252": "save the file as UTF-8"}


def test_the_description(lab):
    lab.describe(DESCRIPTION.replace("1.5gB", "1536M").replace("2H 30Min", "02:30:00"))
    clean = lab.json("run", "--dry-run")
    assert [run["params"] for run in clean["start"]] == [{"city": "Zürich"}]
    for form in but(*REFUSED_TOML):
        save(lab.root / "labq.toml", DESCRIPTION, form)
        assert lab.json("run", "--dry-run") == clean, form
    for form, cause in REFUSED_TOML.items():
        save(lab.root / "labq.toml", DESCRIPTION, form)
        assert cause in lab.refusal("run")


def test_the_targets_file(lab):
    path = Path(lab.env["HOME"], ".config/labq/config.toml")
    lab.describe(DESCRIPTION)
    for form in but(*REFUSED_TOML):
        save(path, TARGETS, form)
        assert "did you mean `cluster`?" in lab.refusal("run", "--on", "clustr"), form
        said = lab.refusal("run")
        assert "1.5G" in said and " 1G" in said, form
    for form, cause in REFUSED_TOML.items():
        save(path, TARGETS, form)
        assert cause in lab.refusal("run")
    save(path, TARGETS.replace("cluster", "équipe"), "clean")
    assert "name that has accents" in lab.refusal("run")


def test_the_parameters_of_a_stored_run(lab):
    finish_a_run(lab)
    path = lab.root / "runs/param_001/param2val.yaml"
    text = "city: Zürich\nlayers: !!python/tuple\n- 8\n- 4\nlr: 1.0e-05\n"
    for form in but("Windows-1252"):
        save(path, text, form)
        (run,) = lab.runs().values()
        assert run["params"] == {"city": "Zürich", "layers": [8, 4], "lr": 1e-05}, form
    for content, cause in [
        (text.encode("cp1252"), "is not UTF-8"),
        (text.replace(": ", ":\xa0", 1).encode(), "no-break space"),
        (yaml.dump({"x": "a\u2028\nb"}, allow_unicode=True).encode(), "line separator"),
    ]:
        path.write_bytes(content)
        said = lab.labq("status").stderr
        assert "param2val.yaml" in said and cause in said


def test_lines_of_metrics(lab):
    finish_a_run(lab)
    path = lab.root / RUN / "metrics.jsonl"
    text = '{"step": 10, "précision": 0.5}\n{"step": 20, "précision": 1E3}\n'
    for form in but("UTF-16", "Windows-1252"):
        save(path, text, form)
        assert curves(lab) == ({"précision": ([10, 20], [0.5, 1000])}, ""), form
    for form in ["UTF-16", "Windows-1252"]:
        save(path, text, form)
        said = lab.labq("results", code=None).stderr
        assert "metrics.jsonl" in said and "UTF-8" in said, form


def test_a_series(lab):
    finish_a_run(lab)
    path = lab.root / RUN / "loss.csv"
    for form in FORMS:
        save(path, 'époque,loss\n10,0.5\n"20","1E3"\n', form)
        assert curves(lab) == ({"loss": ([10, 20], [0.5, 1000])}, ""), form
    for cell in ["1,200.5", "0,5", "#DIV/0!"]:
        path.write_text(f',loss\n10,0.5\n20,"{cell}"\n')
        found, said = curves(lab)
        assert found == {"loss": ([10], [0.5])} and f"no plain number, like `{cell}`" in said


def test_manifests(lab):
    old, new = "/old/données", f"{lab.root}/scans"
    texts = {
        "json": '{"files": [\n"DIR/é 1.nii"],\n"root": "DIR"}\n',
        "csv": "DIR/é 1.nii,1\nDIR/b.nii,DIR\n",
        "yaml": "root: DIR\nfiles:\n- DIR/é 1.nii\n",
        "txt": "DIR/é 1.nii\nDIR\n",
    }
    expected = {}
    for position, form in enumerate(but("Windows-1252")):
        for kind, text in texts.items():
            save(lab.root / f"scans/{position}.{kind}", text.replace("DIR", old), form)
            expected[f"{position}.{kind}"] = FORMS[form](text.replace("DIR", new))
    # Both escape accents unless they are told not to.
    for name, dump in {"escaped.json": json.dumps, "escaped.yaml": yaml.dump}.items():
        lab.write(f"scans/{name}", dump([f"{old}/é"]))
        expected[name] = dump([f"{new}/é"]).encode()
    # As a Mac lists them.
    for name, dump in {"apart.txt": str, "apart.json": json.dumps}.items():
        lab.write(f"scans/{name}", dump(unicodedata.normalize("NFD", old) + "/a"))
        expected[name] = dump(f"{new}/a").encode()
    save(lab.root / "scans/other.txt", f"{old}/a\n", "Windows-1252")
    lab.describe(f"""
        data.scans = {{ path = "scans", origin = "{old}", rewrite = {[*expected, "other.txt"]} }}
        jobs.a.command = "cp {{data.scans}}/* {{out}}"
    """)
    said = lab.labq("run").stderr
    assert said.count("has no path that leads") == 1 and "other.txt" in said
    saves = Path(lab.runs()["a.1.0"]["dir"], "saves")
    assert {name: (saves / name).read_bytes() for name in expected} == expected


@pytest.mark.parametrize("file", [".labqignore", ".gitignore"])
def test_an_ignore_file(lab, file):
    for name in ["notes/a", "résumés/b", "c.bak", "keep.bak"]:
        lab.write(name, "")
    text = "notes/\nrésumés/\n*.bak\n!keep.bak\n"
    refused = {"UTF-16": "not UTF-8", "Windows-1252": "not UTF-8", "CR": "CR alone"}
    readable = [FORMS[form](text) for form in but(*refused)]
    for position, content in enumerate([*readable, text.encode() + b"# caf\xe9\n"]):
        (lab.root / file).write_bytes(content)
        lab.labq("run", "--name", f"a{position}", "--", "ls > {out}/listed")
        assert lab.saved(f"a{position}.1.0", "listed") == "keep.bak\n", content
    for form, cause in refused.items():
        save(lab.root / file, text, form)
        if file == ".labqignore":
            said = lab.refusal("run", "--", "true")
            assert file in said and cause in said
        else:
            lab.labq("run", "--name", "b", "--rerun", "all", "--", "ls > {out}/listed")
            # Git itself reads that accent as another character.
            accented = "résumés\n" if form == "Windows-1252" else ""
            assert lab.saved("b.1.0", "listed") == f"keep.bak\n{accented}"


def test_the_gitignore_of_a_repository_around_the_project(lab):
    lab.write("a.secret", "")
    lab.write("train.py", "")
    (lab.folder / ".gitignore").write_bytes(b"# caf\xe9\n*.secret\n")
    lab.call("git", "init", "-q", lab.folder)
    lab.call("git", "add", "train.py")
    lab.labq("run", "--name", "a", "--", "ls > {out}/listed")
    assert lab.saved("a.1.0", "listed") == "train.py\n"


@pytest.mark.parametrize("form", ["byte-order mark", "blank lines", "CR"])
def test_a_change_in_included_requirements_is_noticed(lab, form):
    wheels = make_wheel(make_wheel(lab.folder / "wheels", "1.0"), "2.0")
    lab.env |= {"UV_FIND_LINKS": str(wheels), "UV_OFFLINE": "1", "PIP_CONFIG_FILE": os.devnull}
    save(lab.root / "requirements.txt", "# Général\n--no-index\n-r básico.txt\t# all\n", form)
    lab.describe("""
        env.requirements = "requirements.txt"
        jobs.a.command = "python -c 'import tiny; print(tiny.VERSION)' > {out}/version"
    """)
    for rep, version in enumerate(["1.0", "2.0"]):
        save(lab.root / "básico.txt", f"Tiny=={version}\n", form)
        lab.labq("run", "-r", str(rep + 1))
        assert lab.saved(f"a.1.{rep}", "version") == f"{version}\n"
