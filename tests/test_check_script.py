"""`labq check SCRIPT`, by itself and against the bed's real sbatch."""

# Typographic dashes and quotes are the subject here.
# ruff: noqa: RUF001

import json
import os
import random
import re
import subprocess
from collections import defaultdict

import headers
import pytest
from bed import on_slurm
from harness import CHECKOUT, until

MANUAL = (CHECKOUT / "docs/scripts.md").read_text()
SOUND = "#!/bin/bash\n#SBATCH --time=1:00:00\n#SBATCH -J 'a b' -c 2\n\npython a.py --rate 1\n"

# What sbatch says of a sound request that this small cluster cannot meet.
TOO_MUCH = "node configuration is not available|More processors|can not be satisfied|walltime"
SUBMIT_ALL = """
for script in *.sh; do echo "$script"; done |
    xargs -P 3 -I @ sh -c 'sbatch --test-only @ >@.said 2>&1 || touch @.refused'
"""


def codes_under(heading):
    section = MANUAL.split(f"### {heading}\n")[1].split("\n#")[0]
    return set(re.findall(r"^\| `([-\w]+)`", section, re.MULTILINE))


def findings(lab, *args):
    result = lab.labq("check", "--json", *args, code=None)
    found = json.loads(result.stdout)["findings"]
    assert result.returncode == any(finding["severity"] == "error" for finding in found)
    return found


def summary(lab, script, *args):
    (lab.root / "job.sh").write_bytes(script if isinstance(script, bytes) else script.encode())
    return [(f["severity"], f["code"], f["line"]) for f in findings(lab, "job.sh", *args)]


@on_slurm
def test_it_refuses_the_headers_that_sbatch_refuses(bed):
    seeded = random.Random(os.environ.get("LABQ_TEST_SEED", "1"))
    scripts = {f"{n}.sh": headers.script(seeded) for n in range(1200)}
    alice = bed.alice
    alice.move_to_login_node()
    for name, text in scripts.items():
        bed.put(alice.root / name, text)
    alice.call("sh", "-c", SUBMIT_ALL)
    release = alice.call("sbatch", "--version").stdout.strip()

    refusals, objections = codes_under("sbatch refuses the script"), defaultdict(list)
    for finding in findings(alice, "--slurm", release, *scripts):
        if finding["severity"] == "error" and finding["code"] in refusals:
            objections[finding["file"]].append(finding["code"])
    said = {name: (alice.root / f"{name}.said").read_text(errors="replace") for name in scripts}
    refused = {name for name in scripts if (alice.root / f"{name}.refused").exists()}
    compared = [name for name in scripts if not re.search(TOO_MUCH, said[name])]
    differing = [name for name in compared if (name in refused) != (name in objections)]
    report = [f"{scripts[n]}sbatch: {said[n]}labq: {objections.get(n)}\n" for n in differing]
    assert not differing, "\n".join(report[:20])

    rejected = len(refused.intersection(compared))
    print(f"{len(compared)} of {len(scripts)} compared, {rejected} of them refused")
    assert len(compared) > 1100 and min(rejected, len(compared) - rejected) > 400
    assert refusals - {code for codes in objections.values() for code in codes} == {"utf-16"}


@on_slurm
def test_a_missing_log_folder_is_flagged_and_does_fail_the_job(bed):
    alice = bed.alice
    alice.move_to_login_node()
    alice.write("job.sh", "#!/bin/sh\n#SBATCH -o logs/%j.out\nmkdir -p logs\ntouch ran\n")
    (found,) = findings(alice, "job.sh", "--slurm", "22.05")
    assert (found["code"], found["line"]) == ("missing-log-folder", 2)
    assert "too late" in found["fix"]
    alice.call("sbatch", "job.sh")
    until(lambda: not bed.queue())
    assert not (alice.root / "ran").exists()

    alice.call("sh", "-c", found["fix"].split("`")[1])
    assert findings(alice, "job.sh") == []
    alice.call("sbatch", "job.sh")
    until((alice.root / "ran").exists)


def test_sound_scripts_get_no_finding(lab):
    (lab.root / "logs").mkdir()
    scripts = (CHECKOUT / "tests/data/sound-scripts.txt").read_text().split("==> ")[1:]
    alarms = {}
    for title, _, text in (script.partition("\n") for script in scripts):
        alarms[title] = summary(lab, text, *title.split()[1:])
    assert len(alarms) > 30
    assert {title: found for title, found in alarms.items() if found} == {}


GPU = "-t 60 -c 4 --gpus=1"
# Directives parted by `;`, commands, the one finding that they earn, and its line.
MISTAKES = [
    ("--tiem=5", "./a", "error unknown-option 2"),
    ("--gpu=1", "./a", "error ambiguous-option 2"),
    ("-t 5;-J a b", "./a", "error stray-word 3"),
    ("-t 5;--gpus", "./a", "error missing-value 3"),
    ("-t 5;--gpus;--gpus-per-node", "./a", "error missing-value 3"),
    ("-t 5 --mem=1.5G", "./a", "error invalid-value 2"),
    ("-t 5 -J it's", "./a", "error unmatched-quote 2"),
    ("-t 5 -c=4", "./a", "error letter-and-equals 2"),
    ("-t 5 -J=a", "./a", "warning letter-and-equals 2"),
    ("-t 5 --mem=1G;--mem-per-cpu=1G", "./a", "error conflicting-options 3"),
    ("-t 5 -c 4 --gpus-per-task=1", "./a", "error missing-option 2"),
    ("--array=1-$N", "./a", "error shell-variable 2"),
    ("--job-name;--time=5", "./a", "error swallowed-option 2"),
    ("--mail-type=END,FIAL", "./a", "error ignored-value 2"),
    ("-J run#2", "./a", "error ignored-value 2"),
    ("-output=a", "./a", "error ignored-value 2"),
    ("-J a", "set -e\n#SBATCH --mem=4G\n./a", "error late-directive 4"),
    ("-J a", "# SBATCH --mem=4G\n./a", "error ignored-directive 3"),
    ("-J a", "#SBTACH --mem=4G\n./a", "error ignored-directive 3"),
    ("-J a", "#PBS -P project\n./a", "error foreign-directive 3"),
    ("-t 5 --segment=2", "./a", "warning unknown-option 2"),
    ("-t 5", "python a.py\necho done", "warning hidden-failure 4"),
    ("-t 5", "python a.py\nconda deactivate", "warning hidden-failure 4"),
    ("-t 5", "set -e\nfor i in 1 2; do ./a $i & done\nwait", "warning hidden-failure 5"),
    ("-t 5", "set -e\npython a.py 2>&1 | tee log", "warning hidden-failure 4"),
    ("-t 5", "say() { echo $1; }\npython a.py\nsay done", "warning hidden-failure 5"),
    ("-t 5;--gres=gpu:4", "python a.py", "warning one-cpu 3"),
    ("-t 5 -G1;-c 1", "python a.py", "warning one-cpu 3"),
    ("-t 5 -G1;--ntasks=8", "python a.py", "warning tasks-for-cpus 3"),
    (GPU, "srun python a.py -c 3", "warning srun-cpus 3"),
    (GPU, "export CUDA_VISIBLE_DEVICES=2\n./a", "warning cuda-visible-devices 3"),
    ("--mem=4G", "./a", "warning no-time-limit 2"),
    ("--time=24:00", "./a", "warning time-in-minutes 2"),
    ("-t 5 --mem=32", "./a", "warning memory-in-megabytes 2"),
    ("--array=1-5000", "./a", "note large-array 2"),
    ("-t 5", "./a (b)", "error shell-syntax 3"),
    ("-t 5", "cat <<END\ntext\n  END\n./a", "warning shell-syntax 3"),
    ("-t 5", "export A = 1\n./a", "warning spaced-assignment 3"),
    ("-t 5", "N= 5\n./a", "warning spaced-assignment 3"),
    ("-t 5", "./a \\ \n  --fast", "warning broken-line 3"),
    ("-t 5", "./a \\\n  # --slow \\\n  --fast", "warning broken-line 5"),
    ("-t 5", "nohup python a.py > log &", "warning no-wait 3"),
    ("-t 5 --mem=1G", "./a -j $SLURM_CPUS_PER_TASK", "warning unset-variable 3"),
    ("-t 5", 'cd "$(dirname "$0")"\n./a', "warning script-folder 3"),
    ("-t 5 -N 2", "python a.py", "warning idle-nodes 2"),
    ("-t 5", "if [ -f a ]; then\n./a\necho ok\nelse\necho no\nfi", "warning hidden-failure 5"),
    ("-t 5", "conda activate ml\n./a", "warning conda-setup 3"),
    ("-t 5", "conda init bash\n./a", "warning conda-setup 3"),
    ("--mail-user=<your_email>", "./a", "warning placeholder 2"),
    ("-t 5", "./a --data /path/to/data", "warning placeholder 3"),
    ("-o $SCRATCH/%j.out", "./a", "warning shell-variable 2"),
    ("-o ~/%j.out", "./a", "warning shell-variable 2"),
    ("-t 5", "python -m pip install torch\n./a", "warning install-in-job 3"),
    ("-o out.txt", "./a", "warning fixed-log-name 2"),
    ("-a 0-3;-o %A.txt", "./a", "warning fixed-log-name 3"),
    ("-o %A_%a.out", "./a", "warning array-log-name 2"),
    ("-o logs/%j.out", "./a", "warning missing-log-folder 2"),
    ("-o %j/out", "./a", "warning missing-log-folder 2"),
    ("-t 5;--time=9", "./a", "warning repeated-option 2"),
    ("-t 5", "O=$SLURM_TMPDIR/o\n./a $O || exit\ncp -r $O ~", "warning results-on-node 5"),
    ("--signal=USR1@90", "python a.py", "warning lost-signal 2"),
    ("--signal=B:USR1@90", "trap save USR1\npython a.py", "warning lost-signal 2"),
    ("-t 5", "rm –rf old\n./a", "warning typographic-dash 3"),
    ("-t 5 # labq: allow one-gpu", "./a", "warning unknown-code 2"),
]
SITE_MISTAKES = [
    ("tamia", "-t 2-0", "./a", "error site-time 2"),
    ("narval", "-t 60 --gres=gpu:a100:4", "./a", "warning one-cpu 2"),
    ("narval", "-t 10", "./a", "warning site-time 2"),
    ("csd3", "-A X-SL3-CPU -t 13:00:00", "./a", "error site-time 2"),
    ("trillium", "-a 1-600%10", "./a", "error site-jobs 2"),
    ("tamia", "-t 60 --gpus-per-node=h100:1", "./a", "error site-gpus 2"),
    ("trillium", "-t 60 --gpus-per-node=2", "./a", "error site-gpus 2"),
    ("csd3", "-t 60 -N2 --gres=gpu:2", "./a", "error site-gpus 2"),
    ("narval", "-t 60 -c4 --gres=gpu:a100:8", "./a", "error site-gpus 2"),
    ("narval", "-t 60 -c4 --gres=gpu:v100:1", "./a", "warning site-gpus 2"),
    ("fir", GPU, "./a", "warning site-gpus 2"),
    ("fir", "-t 60 -c 32 --gpus=h100:1", "./a", "warning site-cpus 2"),
    ("narval", "-t 60 -c4 --gpus=a100:1 --mem=400G", "./a", "warning site-memory 2"),
    ("trillium", "-t 60 --mem=4G", "./a", "warning site-memory 2"),
    ("tamia", "-A def-smith", "./a", "warning site-account 2"),
    ("csd3", f"{GPU} -A X-SL2-CPU", "./a", "warning site-account 2"),
    ("narval", "-p gpu", "./a", "warning site-partition 2"),
    ("csd3", "-p ampere", "module load rhel7/default-gpu\n./a", "warning site-modules 3"),
    ("narval", "-t 60", "wget https://lab.invalid/data", "warning site-internet 3"),
]


@pytest.mark.parametrize(
    "site, directives, commands, expected", [(None, *row) for row in MISTAKES] + SITE_MISTAKES
)
def test_a_mistake_gets_its_one_finding(lab, site, directives, commands, expected):
    header = "".join(f"#SBATCH {directive}\n" for directive in directives.split(";"))
    script, flags = f"#!/bin/bash\n{header}{commands}\n", ["--site", site] if site else []
    severity, code, line = expected.split()
    assert summary(lab, script, *flags) == [(severity, code, int(line))]


def case(lab, name, *args):
    return summary(lab, (CHECKOUT / f"tests/data/batch/{name}.sh").read_bytes(), *args)


def test_what_the_shell_refuses_or_misreads_is_found(lab):
    """Case A11."""
    assert ("error", "shell-syntax", 3) in case(lab, "shell-errors-syntax")
    assert case(lab, "shell-errors-unclosed") == [("error", "shell-syntax", 4)]
    assert case(lab, "shell-errors-spaces") == [("warning", "spaced-assignment", 3)]
    assert summary(lab, "#!/bin/bash\ntouch ran\nfi\n") and not (lab.root / "ran").exists()


def test_what_bash_never_reads_or_reads_later_is_no_mistake(lab):
    assert summary(lab, "#!/bin/bash\n./a\nexit\nrate = 0.1 didn't work (too high)\n") == []
    assert summary(lab, "#!/bin/bash\nshopt -s extglob\n./a !(b|c)\n") == []


def test_the_advice_for_a_site_of_whole_nodes_passes_the_check(lab):
    """Case A12."""
    assert case(lab, "tamia-one-gpu", "--site", "tamia") == [("error", "site-gpus", 4)]
    (found,) = findings(lab, "job.sh", "--site", "tamia")
    advised = re.search(r"--gpus-per-node=\S+", found["fix"])[0]
    script = (lab.root / "job.sh").read_text().replace("--gpus-per-node=1", advised)
    assert summary(lab, script, "--site", "tamia") == []


def test_a_failure_is_hidden_in_a_loop_and_not_by_eval(lab):
    """Case A13."""
    assert case(lab, "hidden-failure-eval") == []
    assert case(lab, "hidden-failure-loop") == [("warning", "hidden-failure", 5)]


def test_time_tasks_and_modules_are_held_to_the_request(lab):
    """Case A14."""
    assert case(lab, "missed-rules-notime") == [("warning", "no-time-limit", 2)]
    assert case(lab, "missed-rules-tasks") == [("warning", "tasks-for-cpus", 3)]
    assert case(lab, "missed-rules-module", "--site", "csd3") == [("warning", "site-modules", 6)]


def test_a_release_settles_what_releases_differ_on(lab):
    script = "#!/bin/sh\n#SBATCH --segment=2\n./a\n"
    assert summary(lab, script, "--slurm", "slurm 23.11.4") == [("error", "unknown-option", 2)]
    assert summary(lab, script, "--slurm", "24.05") == []
    assert summary(lab, script, "--slurm", "31.05") == []
    assert "in Slurm 20.11 to 23.11" in findings(lab, "job.sh")[0]["message"]
    assert "20.11 on" in lab.refusal("check", "job.sh", "--slurm", "17.02")
    assert "`narval`" in lab.refusal("check", "job.sh", "--site", "narvel")
    assert "fir" in lab.refusal("check", "job.sh", "--site", "cedar")


DAMAGED = {
    "crlf": SOUND.replace("\n", "\r\n").encode(),
    "byte-order-mark": SOUND.encode("utf-8-sig"),
    "utf-16": SOUND.encode("utf-16"),
    "lost-hash": SOUND.replace("#S", "S").encode(),
    "no-shebang": f"\n{SOUND}".encode(),
    "typographic-dash": SOUND.replace("--", "—").replace(" -", " –").encode(),
    "typographic-quote": SOUND.replace("'a b'", "‘a b’").encode(),
    "no-break-space": SOUND.replace("H -", "H\u00a0-").encode(),
    "ignored-directive": SOUND.replace("#SBATCH -J", "  #sbatch -J").encode(),
    "letter-and-equals": SOUND.replace("-c 2", "-c=2").encode(),
}


@pytest.mark.parametrize("code", DAMAGED)
def test_damage_is_named_and_fixed(lab, code):
    found = summary(lab, DAMAGED[code])
    assert {name for _, name, _ in found} == {code} and found[0][0] == "error"
    assert code in lab.labq("check", "--fix", "job.sh").stderr
    assert (lab.root / "job.sh").read_bytes() == SOUND.encode()


def test_fix_turns_on_no_directive_that_has_a_rival(lab):
    script = "#!/bin/sh\n#SBATCH -t 5 -p cpu --mem=1G\n #SBATCH -p gpu\n #SBATCH --mem-per-cpu=1G\n"
    lab.write("job.sh", script + "./a\n")
    assert "ignored-directive" in lab.labq("check", "--fix", "job.sh", code=1).stdout
    assert (lab.root / "job.sh").read_text().startswith(script)


def test_fix_keeps_all_else(lab):
    """With every kind of damage at once, behind a link, and beside bytes that are not UTF-8."""
    pasted = SOUND.replace("#", "").replace("--t", "–t").replace("\n", "\r\n")
    real = lab.root / "real.sh"
    real.write_bytes(pasted.encode("utf-8-sig") + b"echo caf\xe9\r\n")
    real.chmod(0o750)
    (lab.root / "job.sh").symlink_to("real.sh")
    named = ["byte-order-mark", "no-shebang", "crlf", "lost-hash", "typographic-dash"]
    assert {f["code"] for f in findings(lab, "job.sh")} == {*named, "hidden-failure"}
    assert "hidden-failure" in lab.labq("check", "--fix", "job.sh").stdout
    assert real.read_bytes() == SOUND.encode() + b"echo caf\xe9\n"
    assert (lab.root / "job.sh").is_symlink() and real.stat().st_mode & 0o777 == 0o750
    before = real.stat()
    assert "Fixed" not in lab.labq("check", "--fix", "job.sh").stderr
    assert real.stat().st_ino == before.st_ino
    assert sorted(os.listdir(lab.root)) == ["job.sh", "real.sh"]

    real.write_bytes(DAMAGED["crlf"])
    real.chmod(0o444)
    assert "read-only" in lab.refusal("check", "--fix", "job.sh")
    assert real.read_bytes() == DAMAGED["crlf"]


def test_comments_silence_findings(lab):
    script = """#!/bin/bash
# labq: allow-file hidden-failure
#SBATCH --site-option=1  # labq: allow unknown-option
# labq: allow fixed-log-name, letter-and-equals
#SBATCH -o out.txt -J=a
#SBATCH --other-option
python a.py
echo done
"""
    assert summary(lab, script, "--fix") == [("error", "unknown-option", 6)]
    assert (lab.root / "job.sh").read_text() == script


def test_a_finding_shows_its_line_a_caret_and_a_fix(lab):
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -J é --time=2h\n./a\n")
    assert lab.labq("check", "job.sh", code=1).stdout.splitlines()[:-1] == [
        "error[invalid-value]: sbatch refuses `2h` for --time",
        " --> job.sh:2:14",
        "  |",
        "2 | #SBATCH -J é --time=2h",
        "  |              ^^^^^^^^^",
        "  |",
        "  = help: write --time=02:00:00",
    ]


def test_a_hostile_file_cannot_flood_or_drive_the_terminal(lab):
    lines = ["#!/bin/sh", "#SBATCH --\x1b]0;title\x07\x9b" + "x" * 200_000, *["#SBATCH -z"] * 5000]
    lab.write("job.sh", "\n".join(lines))
    shown = lab.call("env", "CLICOLOR_FORCE=1", lab.binary, "check", "job.sh", code=1).stdout
    assert not re.search("\x1b[^[]|[\x07\x9b]", shown)
    assert len(shown) < 100_000 and "only the gravest 100" in shown


def test_100_megabytes_are_refused_unread(lab):
    with (lab.root / "big.sh").open("wb") as file:
        file.truncate(100_000_000)
    for verb in ("check", "import"):
        assert "too large for a batch script" in lab.refusal(verb, "big.sh")

    # A pipe shows how much of it labq takes.
    command, sent = [lab.binary, "check", "/dev/stdin"], []
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)
    with pytest.raises(BrokenPipeError):
        for _ in range(100):
            sent.append(process.stdin.write(b"#" * 1_000_000))
    assert process.wait() == 2 and sum(sent) < 6_000_000


def test_what_is_no_script_is_named(lab):
    assert summary(lab, b"") == [("error", "not-a-script", 1)]
    assert summary(lab, b"\x7fELF\0\0\xff") == [("error", "not-a-script", 1)]
    assert "cannot read missing.sh" in lab.refusal("check", "missing.sh")
    assert "cannot read ." in lab.refusal("check", ".")
