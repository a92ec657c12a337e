"""Generates batch scripts from the things that real ones do. Each prints what it sees."""

import random

# The files of the project that the scripts run in. Git ignores those in `IGNORED`.
IGNORED = "ckpt/\n*.fq\n*.sif\nlogs/\n"
FILES = {
    "ckpt/epoch": "7\n",
    "reads/a.fq": "AC\n",
    "reads/b.fq": "GT\n",
    "reads/README": "Reads.\n",
    "logs/old": "",
    "img.sif": "image\n",
    "sub/here": "in sub\n",
    "config.sh": 'RATE=0.1\nIMAGE=$SLURM_SUBMIT_DIR/img.sif\nshout() { echo "$1!"; }\n',
    "shard.py": "import os\nprint(os.environ['SLURM_ARRAY_TASK_COUNT'])\n",
}
# A stand-in for conda's shell function.
CONDA = """\
conda() {
    case $1 in
        activate) export CONDA_DEFAULT_ENV=$2 ;;
        deactivate) unset CONDA_DEFAULT_ENV ;;
    esac
}
"""
BASHRC = """\
export EXPORTED=yes
PLAIN=too
greet() { echo "hello $1"; }
[ -f ~/absent ] && . ~/absent
"""

SHEBANGS = ["/bin/bash"] * 4 + ["/bin/bash -l", "/bin/bash -e", "/usr/bin/env -S bash -eo pipefail"]
# Each is a directive, and a command that shows its effect.
HEADERS = [
    ("-J name", 'echo "$SLURM_JOB_NAME"'),
    ("-c 2", 'echo "cores $SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE"'),
    ("-n 1", 'echo "threads ${SLURM_CPUS_PER_TASK:-8} of $SLURM_NTASKS on $SLURM_NNODES"'),
    ("-N 1 -n 3", "srun sh -c 'echo task $SLURM_PROCID of $SLURM_NTASKS' | sort"),
    ("-N 1 -n 2 -c 2", 'echo "$SLURM_NTASKS by $SLURM_CPUS_PER_TASK"; srun echo twice'),
    ("-a 1-3:2", "echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_STEP; python3 shard.py"),
    ("--export=ALL,MODE=fast", 'echo "${MODE-}"'),
    ("--exclusive -N 1", 'echo "whole $SLURM_CPUS_ON_NODE"'),
    ("--comment=none", 'echo "$SLURM_JOB_NAME $SLURM_MEM_PER_NODE"'),
    ("--chdir=sub", 'cat here; cd "$SLURM_SUBMIT_DIR"'),
]
# Each is what comes before the work, a command that shows its effect, and what ends the script.
SETUPS = [
    ("", "", ""),
    ("module purge\nmodule load tool/1", 'echo "$TOOL_HOME"', "module unload tool"),
    ("export TOOL_HOME=mine\nmodule load tool/1", 'echo "$TOOL_HOME"', ""),
    ("if [ -d / ]; then module load tool/1; fi", 'echo "${TOOL_HOME-}"', ""),
    ("source ~/venv/bin/activate", "python -c 'import sys; print(sys.prefix)'", "deactivate"),
    (". ~/venv/bin/activate", 'deactivate\necho "left ${VIRTUAL_ENV-}"', ""),
    ('echo "before ${VIRTUAL_ENV-}"\n. ~/venv/bin/activate', 'echo "$VIRTUAL_ENV"', ""),
    (". ~/conda.sh\nconda activate a", 'echo "$CONDA_DEFAULT_ENV"', "conda deactivate"),
    (". ~/conda.sh\nconda activate a", 'ls -d /\nconda activate b\necho "$CONDA_DEFAULT_ENV"', ""),
    ("source ~/.bashrc", "printenv EXPORTED", ""),
    ("source ~/.bashrc", 'echo "$PLAIN"', ""),
    ("source ~/.bashrc", "greet you", ""),
    ('echo "was ${SIZE-unset}"\nexport SIZE=3\nexport WORDS="a {out} b"', 'echo "$SIZE$WORDS"', ""),
]
STEPS = [
    "set -e",
    "false",
    "false | true\necho $?",
    "trap 'echo leaving with $?' EXIT",
    "trap 'echo warned' USR1\nkill -USR1 $$",
    "cd $SLURM_SUBMIT_DIR\ncat sub/here",
    'W=$SLURM_SUBMIT_DIR\ncd "$W/sub"\ncat here ../ckpt/epoch\ncd ..',
    "(cd sub && cat here)\ncat img.sif",
    "if [ -f ckpt/epoch ]; then echo resume; else echo afresh; fi",
    "for name in a b; do cat reads/$name.fq; done",
    "ls reads/",
    "echo logged > logs/$$.txt && cat logs/$$.txt",
    'source ./config.sh\nshout "$RATE"\ncat "$IMAGE"',
    'grep -c SBATCH "$0"\nhead -n 1 ${BASH_SOURCE[0]}',
    "echo a b | awk '{print $0, $2}'",
    'rates=(0.1 0.2\n  0.3)\necho "${#rates[@]} ${rates[1]}"',
    "cat <<END\n#SBATCH {seed} $((1 + 1)) \\$0\nEND",
    "python3 - <<'END'\nout = '''$0'''\nprint(f\"{out}\\t{{out}}\")\nEND",
    "srun -n 1 echo one \\\n    step",
    'run() { echo "running $1 of $#"; }\nrun it',
    "(exit 3) &\nwait $!\necho $?",
    'CMD="echo built"\neval $CMD',
    "[ -d absent ] || exit 4",
]
ENDINGS = ["", "", "echo done", "exit 0", "exit 3", "sh -c 'exit 5'", "exec echo last"]
# Each is a command that an import cannot carry over, and what the import must say of it.
NAMED = [
    ('echo "$SLURM_JOB_ID"', "$SLURM_JOB_ID"),
    ('echo "$0"', "$0"),
    ('echo "it\'s ${1-}"', "arguments"),
    ("ls ../venv", "above the project"),
]


def script(seeded: random.Random, number: int) -> tuple[str, str | None]:
    """A script, and what its import must name. Consecutive numbers take every set-up in turn."""
    directive, shows_header = HEADERS[number % len(HEADERS)]
    setup, shows_setup, teardown = SETUPS[number % len(SETUPS)]
    odd, name = seeded.choice(NAMED) if seeded.random() < 0.1 else ("", None)
    steps = seeded.sample(STEPS, 4)
    lines = [f"#!{seeded.choice(SHEBANGS)}", "#SBATCH -t 5 --mem=100M", f"#SBATCH {directive}"]
    lines += [setup, shows_header, shows_setup, *steps, odd, teardown, seeded.choice(ENDINGS)]
    return "".join(f"{line}\n" for line in lines if line), name
