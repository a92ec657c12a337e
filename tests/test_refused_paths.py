"""labq refuses a job whose text shows that its runs would not be sealed, or would miss an input."""

import pytest
from test_possible_caches import caching_at
from test_reruns import rates

SAVE_RATE = 'open(os.environ["LABQ_OUT"] + "/lr", "w").write(rate)'


def describe(lab, program, *lines, command="python3 train.py {n}"):
    lab.write(".gitignore", "data/\nignored/")
    lab.write("data/train.csv", "1")
    lab.write("train.py", f"import glob, os, sys\n{program}\n{SAVE_RATE}")
    lab.describe("\n".join(["[jobs.train]", f"command = '{command}'", *lines]))


@pytest.mark.parametrize(
    ("program", "left_out"),
    [
        (
            "rate = 'none'\nif os.path.exists('ignored/w.pt'): rate = open('ignored/w.pt').read()",
            "ignored/w.pt",
        ),
        ("rate = ''.join(open(it).read() for it in glob.glob('ignored/*.pt'))", "ignored"),
    ],
)
def test_an_ignored_input_that_the_program_would_do_without(lab, program, left_out):
    lab.write("ignored/w.pt", "mine")
    describe(lab, program)
    assert f'link = ["{left_out}"]' in lab.refusal("run", "-p", "n=1")
    describe(lab, program, f'link = ["{left_out}"]')
    lab.labq("run", "-p", "n=1")
    describe(lab, program)
    lab.write(".labqignore", "ignored/")
    lab.labq("run", "-p", "n=2")
    assert rates(lab)[0] == "mine" != rates(lab)[1]


@pytest.mark.parametrize(
    ("line", "script"),
    [("cd {root}", ""), ("", "os.chdir('{root}')"), ("", "sys.path.append('{root}/lib')")],
)
def test_a_job_that_would_run_the_live_code(lab, line, script):
    lab.write("lib/helper.py", "RATE = '0.01'")
    lab.write("run.sh", f"{line}\npython3 train.py".format(root=lab.root))
    program = f"{script}\nsys.path.append('lib')\nfrom helper import RATE as rate"
    describe(lab, program.format(root=lab.root), command="sh run.sh")
    assert "not its own copy" in lab.refusal("run")
    lab.labq("run", "--in-place")
    assert rates(lab) == ["0.01"]


def test_absolute_paths_to_the_projects_data_and_to_new_files_are_free(lab):
    program = f"""
ROOT = '{lab.root}'
sys.path.append(ROOT)
open(ROOT + '/new.txt', 'w').write('1')
os.chdir(ROOT + '/data')
rate = open('train.csv').read()
"""
    describe(lab, program)
    lab.labq("run", "-p", "n=1")
    assert rates(lab) == ["1"]


def test_a_job_that_would_overwrite_a_file_of_the_project_or_a_result(lab):
    lab.write("results/model.txt", "mine")
    lab.labq("run", "--name", "first", "--", "echo mine > {out}/model.txt")
    (result,) = lab.root.glob("runs/first/*/*/saves/model.txt")
    for model in (lab.root / "results/model.txt", result):
        describe(
            lab,
            "rate = '1'\nopen(sys.argv[1], 'w').write(rate)",
            command=f"python3 train.py {model}",
        )
        assert "would overwrite" in lab.refusal("run")
        assert model.read_text().strip() == "mine"


@pytest.mark.parametrize(
    ("program", "fault"),
    [
        ("open(PATH, 'w').write(sys.argv[1])", "save and load"),
        ("if not os.path.exists(PATH): open(PATH, 'w').write(sys.argv[1])", "one value of n"),
    ],
)
def test_runs_that_would_share_a_file(lab, program, fault):
    program += "\nrate = open(PATH).read()"
    describe(lab, "PATH = 'data/model.pt'\n" + program)
    assert fault in lab.refusal("run", "-p", "n=1,2")
    describe(lab, "PATH = f'data/model{sys.argv[1]}.pt'\n" + program)
    lab.labq("run", "-p", "n=1,2")
    assert rates(lab) == ["1", "2"]


def test_a_cache_that_no_swept_parameter_goes_into_is_shared(lab):
    describe(lab, "rate = sys.argv[1]")
    lab.write("train.py", caching_at("'data/f.npy'"))
    lab.labq("run", "-p", "n=1,2", "-j", "1")
    assert rates(lab) == ["0.01"] * 2


def test_runs_that_would_write_a_file_while_others_read_it(lab):
    command = "python3 prep.py {n} && python3 train.py"
    describe(lab, "rate = open('data/features.txt').read()", command=command)
    lab.write("prep.py", "import sys\nopen('data/features.txt', 'w').write(sys.argv[1])")
    assert "while others read it" in lab.refusal("run", "-p", "n=1..3")
    lab.labq("run", "-p", "n=1..3", "-j", "1")
    assert rates(lab) == ["1", "2", "3"]


def test_only_its_own_option_skips_the_checks(lab):
    describe(lab, "open('data/model.pt', 'w').write('1')\nrate = open('data/model.pt').read()")
    assert "--no-path-checks" in lab.refusal("run", "-p", "n=1,2", "--keep-data")
    lab.labq("run", "-p", "n=1,2", "-j", "1", "--no-path-checks")
    assert rates(lab) == ["1", "1"]


def test_a_later_value_does_not_get_the_cache_of_an_earlier_one(lab):
    program = "if not os.path.exists('data/f.npy'): open('data/f.npy', 'w').write(sys.argv[1])"
    describe(lab, program + "\nrate = open('data/f.npy').read()")
    lab.labq("run", "-p", "n=1")
    assert "one value of n" in lab.refusal("run", "-p", "n=2")


def test_runs_that_rewrite_their_input_are_not_ranked(lab):
    program = """
rate = str(2 * int(open('data/train.csv').read()))
open('data/train.csv', 'w').write(rate)
print('loss', rate)
"""
    describe(lab, program, "metrics.loss = 'loss (\\d+)'")
    lab.labq("run", "-p", "n=1,2", "-j", "1")
    assert "No winner" in lab.labq("results").stdout


OPTIONS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--n")
parser.add_argument("--to", default="data")
parser.add_argument("--mode")
args = parser.parse_args()
"""
WITH_OPTIONS = "python3 train.py {options} --mode eval"
SAVE_AND_LOAD = """
path = os.path.join(folder, "best.pt")
os.makedirs(folder, exist_ok=True)
open(path, "w").write(args.n)
rate = open(path).read()
"""


@pytest.mark.parametrize(
    "program",
    [
        "args.to = os.path.join(args.to, f'n{args.n}')\nfolder = args.to" + SAVE_AND_LOAD,
        "folder = 'data/a'\nfolder += str(os.getpid())" + SAVE_AND_LOAD,
        "if args.mode == 'train': open('data/best.pt', 'w')\nopen('data/best.pt')\nrate = args.n",
    ],
)
def test_runs_that_only_seem_to_share_a_model(lab, program):
    describe(lab, OPTIONS + program, command=WITH_OPTIONS)
    lab.write("data/best.pt", "mine")
    lab.labq("run", "-p", "n=1,2")
    assert rates(lab) == ["1", "2"]


def test_a_parameter_reaches_a_cache_through_a_function(lab):
    program = """
def load(size):
    if not os.path.exists("data/f.pkl"):
        open("data/f.pkl", "w").write(size)
    return open("data/f.pkl").read()
rate = load(args.n)
"""
    describe(lab, OPTIONS + program, command=WITH_OPTIONS)
    assert "one value of n" in lab.refusal("run", "-p", "n=1,2")


def test_a_checkpoint_by_hand_stops_only_the_runs_with_its_values(lab):
    program = """
path = os.path.join(args.to, f"n{float(args.n)}", "last.pt")
rate = open(path).read() if os.path.exists(path) else args.n
os.makedirs(os.path.dirname(path), exist_ok=True)
open(path, "w").write(rate)
"""
    describe(lab, OPTIONS + program, command=WITH_OPTIONS)
    lab.write("data/n5.0/last.pt", "mine")
    lab.labq("run", "-p", "n=1,2")
    assert rates(lab) == ["1", "2"]
    assert "n5.0/last.pt on this machine came from no run" in lab.refusal("run", "-p", "n=5")
