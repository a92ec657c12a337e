"""The manual's examples run or are read by the real binary, and its links lead somewhere."""

import ast
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import manual
from bed import on_slurm
from harness import CHECKOUT
from test_top import terminal  # noqa: F401

DOCS = CHECKOUT / "docs"
REGENERATE = "cargo run -- reference write docs/reference"

# Commands in examples that are not labq's, and so are not read here.
OTHER_PROGRAMS = {
    "pip": "test_install.py installs",
    "cargo": "scripts/test builds and tests",
    "cd": "it sets the scene",
    "cat": "it runs with the first sweep",
    "python3": "it runs with the first sweep",
}

# The hosts that the manual names, and those of the test bed that take their places.
BED_HOSTS = {"hoff": "lab1", "norman": "lab2", "me@tamia.alliancecan.ca": "login"}

# The reader's own program, which the README only names.
TRAIN = """
    import json, os, sys
    with open(os.environ["LABQ_METRICS"], "a") as metrics:
        print(json.dumps({"step": 1, "loss": float(sys.argv[2])}), file=metrics)
"""
# Stand-ins for what the pages' `activate` lines expect of a host.
CONDA = 'conda() { [ "$*" = "activate torch" ] && export ACTIVATED=conda; }'
VENV = 'export ACTIVATED="$ACTIVATED venv"'


def test_the_reference_is_up_to_date(lab):
    lab.labq("reference", "write", "fresh")
    fresh, kept = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (lab.root / "fresh", DOCS / "reference")
    )
    stale = [name for name in fresh.keys() | kept.keys() if fresh.get(name) != kept.get(name)]
    assert not stale, f"out of date; run: {REGENERATE}"


def test_links_and_anchors_resolve_and_the_readme_lists_every_page():
    broken, listed = [], set()
    for page in manual.PAGES:
        for link in manual.links(page):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            listed |= {target} if page == manual.PAGES[0] else set()
            is_sound = target.exists() and (not anchor or anchor in manual.anchors(target))
            if not is_sound and "://" not in link:
                broken.append(f"{page.name}: {link}")
    assert broken == []
    assert [page for page in manual.PAGES[1:] if page not in listed] == []


def test_every_toml_block_is_read(lab):
    config, description = Path(lab.env["HOME"], ".config/labq/config.toml"), lab.root / "labq.toml"
    for block in manual.blocks():
        if block.language == "toml":
            file = config if manual.is_config(block.text) else description
            file.write_text(manual.completed(block.text))
            # It reads both files, and calls no host.
            result = lab.labq("notify", "--json", code=None)
            assert result.returncode == 0, f"{block}\n{result.stderr}"
            file.unlink()
    description.write_text(manual.completed("resum = true"))
    assert "unknown key" in lab.refusal("notify", "--json")


def complaint(lab, words):
    return lab.labq("reference", "parse", "--", *words, code=None).stderr


def test_every_command_line_is_read_or_listed_as_another_programs(lab):
    assert complaint(lab, ["labq", "run", "--time", "2"]) and complaint(
        lab, ["labq", "ludwig", "-q"]
    )
    for block in manual.blocks():
        assert block.language in ("toml", "sh", "console", "python", "text"), str(block)
        if block.language == "python":
            ast.parse(block.text, str(block))
        for command, _ in block.commands():
            calls = manual.labq_words(command)
            for words in calls:
                assert not complaint(lab, words), f"{block}: {command}"
            words = [w for w in shlex.split(command, comments=True) if not re.match(r"\w+=", w)]
            # A script of the project's own has to exist.
            is_own = (CHECKOUT / words[words[0] == "python3"]).is_file()
            assert calls or is_own or words[0] in OTHER_PROGRAMS, f"{block}: {command}"


def test_every_command_in_the_prose_is_read(lab):
    spans = set()
    for page in set(manual.PAGES) - {DOCS / "reference/commands.md"}:
        quoted = re.findall(r"`([^`]+)`", manual.prose(page).replace("\n", " "))
        spans |= {span.replace("\\|", "|") for span in quoted if "labq " in span}
    # What is optional, or stands for any verb.
    lines = {re.sub(r"\[[A-Z]+…?\]|…|\bVERB\b", "", span) for span in spans}
    calls = {tuple(words) for line in lines for words in manual.labq_words(line)}
    assert len(calls) > 50
    # A sentence may name a verb or an option without what it needs, or with an N in its place.
    is_unfinished = re.compile(
        r"were not provided|a value is required|invalid value '[A-Z]+'|Usage: .*<COMMAND>"
    )
    said = {words: complaint(lab, words) for words in calls}
    wrong = {w: s for w, s in said.items() if s and (not is_unfinished.search(s) or "unrec" in s)}
    assert wrong == {}


def follow(user, command, shown=""):
    """Runs a command of the manual. In the output that is shown, … stands for any text."""
    output = user.call("bash", "-c", f"exec 2>&1; {command}").stdout
    pattern = ".*".join(map(re.escape, shown.replace("…\n", "…").split("…")))
    assert not shown or re.fullmatch(pattern, output, re.DOTALL), f"$ {command}\n{output}"


def test_the_first_sweep_goes_as_shown(lab):
    for block in manual.blocks(DOCS / "first-sweep.md"):
        if block.language != "console":
            lab.write(block.file, block.text)
        for command, shown in block.commands():
            follow(lab, command, shown)
    assert lab.states() == ["done"] * 24
    assert "lr=0.01" in (lab.root / "error.svg").read_text()


def configure(bed, *pages):
    """Gives alice the targets with which these pages open, on the test bed's own hosts."""
    text = "targets.local.max_full = 100\n"
    for page in pages:
        text += next(manual.blocks(DOCS / page)).text
        # However full this machine's disk is; and the site's profile looks only once a minute.
        text += "poll = '1s'\n" if page == "slurm.md" else "max_full = 100\n"
    for named, own in BED_HOSTS.items():
        text = text.replace(f'"{named}"', f'"{own}"')
    for name, target in tomllib.loads(text)["targets"].items():
        hosts = target.get("hosts") or [target.get("slurm")]
        assert name == "local" or set(hosts) <= set(BED_HOSTS.values())
    bed.put(bed.alice.folder / ".config/labq/config.toml", text)

    for host in ("lab1", "lab2"):
        bed.put(bed.home(host) / "miniconda3/etc/profile.d/conda.sh", CONDA)
    bed.put(bed.folder / "modules/python/3.11.lua", 'setenv("ACTIVATED", "module")')
    bed.put(bed.home("login") / "venv/bin/activate", VENV)
    # The site's profile works there.
    bed.put(bed.home("login") / "scratch/.keep", "")


@on_slurm
def test_the_openings_of_the_lab_and_cluster_pages_run_on_the_bed(bed):
    alice = bed.alice
    configure(bed, "lab.md", "slurm.md")
    for page, target, activated in [("lab", "lab", "conda"), ("slurm", "tamia", "module venv")]:
        alice.describe(f"[jobs.{page}]\ncommand = 'echo $ACTIVATED > {{out}}/said'\ntime = '1h'")
        _, commands, *_ = manual.blocks(DOCS / f"{page}.md")
        for command, _ in commands.commands():
            follow(alice, command)
        (run,) = alice.runs(page).values()
        assert (run["state"], run["target"]) == ("done", target)
        assert alice.saved(run["id"], "said") == f"{activated}\n"


@on_slurm
def test_the_readme_runs_from_top_to_bottom(bed, terminal):  # noqa: F811
    alice = bed.alice
    configure(bed, "lab.md", "slurm.md")
    alice.write("train.py", TRAIN)
    # Debian has only `python3`.
    python = '#!/bin/sh\nexec python3 -S "$@"\n'
    bed.put(bed.shared / "bin/python", python, mode=0o755)
    alice.variables["PATH"] = f"{bed.shared}/bin:{bed.folder}:/usr/bin"
    for home in map(bed.home, BED_HOSTS.values()):
        bed.put(home / ".profile", f"PATH={bed.shared}/bin:$PATH\n")
    example = alice.folder / "examples/spirals"
    shutil.copytree(
        CHECKOUT / "examples/spirals", example, ignore=shutil.ignore_patterns("runs", ".labq")
    )
    subprocess.run(["chown", "-R", "--reference", alice.root, example.parent], check=True)

    left_out = []
    for block in manual.blocks(manual.PAGES[0]):
        if block.language == "toml":
            alice.write("labq.toml", block.text)
        for command, _ in block.commands():
            calls = manual.labq_words(command)
            if not calls:
                left_out.append(shlex.split(command)[0])
            elif command.startswith("cargo run"):
                follow(alice, f"cd ..; {shlex.join(calls[0])}")
            elif calls == [["labq", "top"]]:
                terminal.open(alice)
                terminal.shows("train.3.0")
                terminal.press("q")
                terminal.shows("ended with 0")
            elif "--on" in calls[0]:
                # All is done by now, and nothing would go there.
                alice.labq("rm", "train.1")
                follow(alice, command)
                assert alice.runs()["train.1.0"]["target"] == calls[0][calls[0].index("--on") + 1]
            else:
                follow(alice, command)
    assert left_out == ["pip", "scripts/test"]
    assert alice.states("train") == ["done"] * 48
    assert len(list(example.glob("runs/train/*/*/saves/model.json"))) == 12
