"""labq tells from a job's text which files it makes only if they are missing."""

import shutil

import pytest
from test_caches_made_by_hand import by_hand, edit, start
from test_possible_caches import RERUN
from test_reruns import rates

KEEPING = {
    "helper": """
from kept import load_or_compute
rate = load_or_compute("data/kept/f.pkl", lambda: "0.01")
""",
    "settings": """
config = json.load(open("config.json"))
if not os.path.exists(config["features"]):
    pickle.dump("0.01", open(config["features"], "wb"))
rate = pickle.load(open(config["features"], "rb"))
""",
    "builder": """
def build(target):
    with open(target, "wb") as file:
        pickle.dump("0.01", file)
FEATURES = "data/kept/f.pkl"
if not os.path.exists(FEATURES):
    build(FEATURES)
rate = pickle.load(open(FEATURES, "rb"))
""",
    "renamed": """
path = "data/kept/f.pkl"
if not os.path.exists(path):
    draft = path + ".tmp"
    with open(draft, "wb") as file:
        pickle.dump("0.01", file)
    os.replace(draft, path)
rate = pickle.load(open(path, "rb"))
""",
    "folder": """
folder = Path("data/kept/words")
if not folder.is_dir():
    folder.mkdir()
    (folder / "rate.bin").write_text("0.01")
rate = (folder / "rate.bin").read_text()
""",
    "another program": """
if not os.path.exists("data/kept/rate.txt"):
    os.system("sh keep.sh 0.01")
rate = open("data/kept/rate.txt").read()
""",
    "a file for each sample": """
for name in "abcdefgh":
    path = Path("data/kept") / f"{name}.npy"
    if not path.exists():
        path.write_text("0.01")
rate = path.read_text()
""",
}
HELPER = """
import os, pickle
def load_or_compute(path, compute):
    if os.path.exists(path):
        return pickle.load(open(path, "rb"))
    value = compute()
    pickle.dump(value, open(path, "wb"))
    return value
"""


@pytest.mark.parametrize("way", KEEPING)
def test_ways_to_keep_a_cache(lab, way):
    lab.write("kept.py", HELPER)
    lab.write("keep.sh", "echo $1 > data/kept/rate.txt")
    lab.write("config.json", '{"features": "data/kept/f.pkl"}')
    (kept := lab.root / "data/kept").mkdir(parents=True)
    ending = 'open(os.environ["LABQ_OUT"] + "/lr", "w").write(rate)'
    start(lab, f"import json, os, pickle\nfrom pathlib import Path\n{KEEPING[way]}{ending}")
    edit(lab)
    said = lab.refusal("run", *RERUN)
    assert f"{kept}/" in said and "config.json" not in said
    shutil.rmtree(kept)
    kept.mkdir()
    lab.labq("run", *RERUN)
    assert rates(lab) == ["1e-6"]


@pytest.mark.parametrize(
    "line",
    [
        "[ -d data/kept ] || sh prepare.sh",
        'D=data/kept; if [ ! -s "$D/rate" ]; then sh prepare.sh; fi',
        "ls data/kept/rate >/dev/null 2>&1 || sh prepare.sh",
    ],
)
def test_a_script_that_prepares_only_once(lab, line):
    lab.write(".gitignore", "data/")
    lab.write("data/train.csv", "1")
    lab.write("prepare.sh", "mkdir -p data/kept; echo 0.01 > data/kept/rate")
    lab.write("train.sh", f"{line}\ncp data/kept/rate $LABQ_OUT/lr")
    lab.describe("jobs.train.command = 'sh train.sh {n}'")
    by_hand(lab, "sh", "train.sh")
    lab.labq("run", "-p", "n=1")
    lab.write("prepare.sh", "mkdir -p data/kept; echo 1e-6 > data/kept/rate")
    said = lab.refusal("run", *RERUN)
    assert "data/kept/rate on this machine came before a change to prepare.sh" in said
    assert said.split("going by `")[1].split("`")[0] in line
    shutil.rmtree(lab.root / "data/kept")
    lab.labq("run", *RERUN)
    assert rates(lab) == ["1e-6"]


def test_a_checkpoint_that_the_run_cannot_reach_stops_nothing(lab):
    script = """
import argparse, os
parser = argparse.ArgumentParser()
parser.add_argument("n")
parser.add_argument("--out", default="out")
args = parser.parse_args()
os.makedirs(args.out, exist_ok=True)
checkpoint = os.path.join(args.out, "last.pt")
if not os.path.exists(checkpoint):
    open(checkpoint, "w").write("0.01")
open(os.environ["LABQ_OUT"] + "/lr", "w").write(open(checkpoint).read())
"""
    start(lab, script, description="jobs.train.command = 'python3 train.py {n} --out {out}'")
    edit(lab)
    lab.labq("run", *RERUN)
    assert rates(lab) == ["1e-6"]


def test_inputs_outputs_and_sources_stop_nothing(lab):
    script = """
import os, sys, urllib.request
source = "data/train.csv"
if not os.path.exists(source):
    sys.exit("no data")
open("data/cached_labels.npy").read()
weights = "data/cache/resnet.pth"
if not os.path.exists(weights):
    os.makedirs("data/cache")
    urllib.request.urlretrieve("data:,1", weights)
source = "best.pt"
open(source, "w").write("0.01")
if os.path.exists(source):
    rate = open(source).read()
open(os.environ["LABQ_OUT"] + "/lr", "w").write(rate)
if not os.path.exists("data/tally.csv"):
    open("data/tally.csv", "w").write("n\\n")
open("data/tally.csv", "a").write("1\\n")
"""
    lab.write("data/cached_labels.npy", "1")
    lab.write("src/cache.cpp", "int size;")
    start(lab, script)
    edit(lab)
    lab.labq("run", *RERUN)
    assert rates(lab) == ["1e-6"]
