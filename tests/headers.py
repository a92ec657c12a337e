"""Random batch scripts, sound and broken. Nothing here knows which ones sbatch refuses."""

# Typographic dashes and quotes are the subject here.
# ruff: noqa: RUF001

COUNTS = ["1", "2", "+1", "02"], ["0", "-1", "2x", "1.5", "four", "", "$N", "1,2", "0x2"]
ONE = ["1"], COUNTS[1]
SIZES = (
    ["0", "200", "1G", "2g", "512MB", "1gb", "90000K"],
    ["1.5G", "4GiB", "1B", "G", "", "-1", "1P"],
)
CARDS = ["1", "2", "a100:1", "a100"], ["1.5", "1:a100", "a100:", ":1"]
TEXTS = (
    ["run", '"two words"', "'it\"s'", "a\\#b", "a#b", '"a#b"', "x_%j.out", "$USER", "é", "a–b"],
    ["two words", "it's", '"open', "a\\ b", "“two words”"],
)
MOMENTS = (
    ["now+2days", "now+90000", "2040-01-20", "2040-01-20T12:34:00", "01/20/40", "now+1week"],
    ["now+1h", "4pm", "25:00", "2040-13-01", "2040-1-2", "soon", "", "2040/01/20", "now+"],
)

# For each option its letter, values that a person may mean, and slips.
VALUED = {
    "account": ("A", ["def-smith"], []),
    "acctg-freq": ("", ["30", "task=30,energy=60"], ["often", "task=x"]),
    "array": (
        "a",
        ["3", "0-3", "1,4,9", "0-15:4", "0-9%2", "[1-3]", "0,6,16-32:4%2", "1,"],
        ["3-1", "1-", "1..3", "1-9:0", "1-$N", "1:3", "{1-3}", "0–3", "1-3-5", "all"],
    ),
    "begin": ("b", ["now", "noon", "16:00", "4:00pm", "tomorrow", "now+5minutes"], MOMENTS[1]),
    "chdir": ("D", ["/tmp", "."], []),
    "comment": ("", *TEXTS),
    "core-spec": ("S", ["0", "1"], ["x", "-1"]),
    "cores-per-socket": ("", *ONE),
    "cpu-freq": ("", ["low", "high", "2400000", "low-high:OnDemand"], ["fast", ""]),
    "cpus-per-gpu": ("", *COUNTS),
    "cpus-per-task": ("c", *COUNTS),
    "deadline": ("", *MOMENTS),
    "delay-boot": ("", ["5", "1:00"], ["5m", ""]),
    "dependency": (
        "d",
        ["afterany:1", "afterany:1:2", "after:1+5", "singleton", "afterany:1?afterany:2"],
        ["afterok", "afterok:", "afterok:$ID", "afterok:<id>", "before:1", "afterany=1"],
    ),
    "distribution": ("m", ["block", "cyclic:fcyclic", "*:*", "block,Pack"], ["round", "plane"]),
    "error": ("e", *TEXTS),
    "exclude": ("x", [""], []),
    "export": ("", ["ALL", "NONE", "ALL,A=1"], []),
    "extra-node-info": ("B", ["1:1", "*"], ["many"]),
    "gpu-bind": ("", ["closest", "single:1", "verbose,none"], ["near", "closer", "far", "single"]),
    "gpu-freq": ("", ["low", "memory=high,verbose"], ["fast"]),
    "gpus": ("G", *CARDS),
    "gpus-per-node": ("", *CARDS),
    "gpus-per-socket": ("", ["1"], ["1.5"]),
    "gpus-per-task": ("", *CARDS),
    "gres": (
        "",
        ["gpu", "gpu:1", "gpu:2", "gpu:a100:1", "gpu:a100", "none", "gpu:0"],
        ["gpu:", "gpu=1", "gpus:1", "GPU:1", "gpu:1:a100", "1", "gpu:1.5", "gpu:1,", "gpu::1"],
    ),
    "gres-flags": ("", ["enforce-binding", "disable-binding"], ["enforce"]),
    "hint": ("", ["nomultithread", "compute_bound"], ["no-multithread", ""]),
    "input": ("i", ["/dev/null"], []),
    "job-name": ("J", *TEXTS),
    "kill-on-invalid-dep": ("", ["yes", "NO"], ["true", "y"]),
    "mail-type": ("", ["ALL", "end,fail", "NONE", "BEGIN,DONE", "TIME_LIMIT_80"], ["DONE", ""]),
    "mail-user": ("", ["a@lab.invalid"], ["a@lab.invalid, b@lab.invalid"]),
    "mcs-label": ("", ["x"], []),
    "mem": ("", *SIZES),
    "mem-bind": ("", ["local", "verbose,none"], ["near", "map_mem"]),
    "mem-per-cpu": ("", *SIZES),
    "mem-per-gpu": ("", *SIZES),
    "mincpus": ("", *COUNTS),
    "network": ("", ["x"], []),
    "nodes": ("N", ["1", "2", "1-2", "1-1"], ["2-1", "1-", "one", "1,2", "", "1.0"]),
    "ntasks": ("n", *COUNTS),
    "ntasks-per-core": ("", *COUNTS),
    "ntasks-per-gpu": ("", *COUNTS),
    "ntasks-per-node": ("", *COUNTS),
    "ntasks-per-socket": ("", *ONE),
    "open-mode": ("", ["append", "truncate", "a"], ["write", ""]),
    "output": ("o", *TEXTS),
    "partition": ("p", ["main", "main,scavenger"], ["", "$QUEUE", "<partition>"]),
    "priority": ("", ["1"], ["-1"]),
    "profile": ("", ["none", "task,energy"], ["cpu"]),
    "qos": ("q", ["normal"], []),
    "signal": (
        "",
        ["USR1", "B:USR1@60", "SIGTERM@120", "b:10@5", "R:int", "USR2@65535"],
        ["USR1@65536", "USR1@60s", "USR1:60", "B:", "USR3", "0", "B:R:USR1", "WINCH"],
    ),
    "sockets-per-node": ("", *ONE),
    "switches": ("", ["1", "1@10:00"], ["0", "one"]),
    "tasks-per-node": ("", *COUNTS),
    "thread-spec": ("", *ONE),
    "threads-per-core": ("", *ONE),
    "time": (
        "t",
        ["30", "24:00", "0:45:00", "0-0:30", "0-1", "0-00:20:30", "0:0:99"],
        ["1h", "1:00:00:00", "1.5", "30:", ":30", "1::2", "", "$T", "1–00", "10:00-1", "30min"],
    ),
    "time-min": ("", ["1", "5"], ["1m"]),
    "tmp": ("", ["0", "0G"], SIZES[1]),
    "wait-all-nodes": ("", ["0", "1"], ["2", "yes"]),
    "wckey": ("", ["x"], []),
}
COMMON = ["time", "mem", "cpus-per-task", "job-name", "output", "gres", "nodes", "ntasks", "array"]
COUNTING = ["gpus", "gres", "gpus-per-node", "gpus-per-task", "ntasks", "ntasks-per-node", "nodes"]
FLAGS = [
    "--contiguous",
    "--exclusive",
    "--exclusive=user",
    "--hold",
    "-H",
    "--no-kill",
    "-k",
    "--no-kill=off",
    "--nice",
    "--nice=5",
    "--no-requeue",
    "--requeue",
    "--overcommit",
    "-O",
    "--oversubscribe",
    "-s",
    "--parsable",
    "-Q",
    "-vv",
    "--spread-job",
    "--use-min-nodes",
    "--propagate=STACK",
    "--get-user-env=10L",
    "--ignore-pbs",
    "-Hc1",
]
ODD_FLAGS = [
    *[
        "--exclusive=yes",
        "--requeue=1",
        "--hold=no",
        "--no-kill=1",
        "--propagate=stack",
        "--share",
        "-I",
        "-z",
        "--",
    ],
    *[
        "--exclusive user",
        "--nice 5",
        "--workdir=/tmp",
        "--cpu-bind=none",
        "--segment=1",
        "--wrap=true",
        "-time=5",
        "-output=x",
        ": -n1",
    ],
]
ODD_LINES = [
    *["", "# a comment", "   ", "##SBATCH --bad", "# SBATCH --bad", "  #SBATCH --bad", "#SBATCH"],
    *["#sbatch --bad", "set -e", "#SBATCH # nothing", "#SBATCHED", '#SBATCH "" --bad', "#!"],
    *[
        "#PBS -N x",
        "#PBS -l walltime=0:30:00,mem=1gb",
        "#PBS -l walltime=1h",
        "#PBS -P x",
        "#PBS -V",
    ],
    *["#BSUB -J x", "#BSUB -W 10", "#BSUB -R span", "#BSUB -n x", "#SBATCH hetjob", "#SLURM -c1"],
]


def directive(random, name, slip):
    letter, sound, broken = VALUED[name]
    value = random.choice(broken if broken and random.random() < slip else sound)
    forms = [f"--{name}={value}"] * 4 + [f"--{name} {value}", f"--{name}\t{value}"]
    forms += [f"-{letter} {value}", f"-{letter}{value}"] if letter else []
    if random.random() < slip:
        at = random.randrange(1, len(name))
        forms = [
            f"--{name[:at]}={value}",
            f"--{name[:-1]}={value}",
            f"--{name[:at]}{name[at + 1 :]}={value}",
            f"--{name.replace('-', '_')}={value}",
            f"--{name.upper()}={value}",
            f"--{name} = {value}",
            f"--{name}= {value}",
            f"--{name}",
            f"{name}={value}",
            f"–{name}={value}",
            f"—{name}={value}",
            f"--{name}\u00a0{value}",
            f"-{letter or 'c'}={value}",
        ]
        if name in ("account", "qos", "exclude"):
            # The bed keeps no accounts, so it takes names that no cluster has.
            forms = forms[:5]
    return random.choice(forms)


def script(random):
    slip = random.choice([0, 0, 0.05, 0.2])
    names = random.sample(COMMON, random.randint(0, 3))
    names += random.sample(sorted(VALUED), random.randint(1, 3))
    names += random.sample(COUNTING, random.choice([0, 0, 0, 2, 3]))
    options = [directive(random, name, slip) for name in names]
    options += random.sample(FLAGS, random.randint(0, 2))
    options += [random.choice(ODD_FLAGS)] if random.random() < slip else []
    random.shuffle(options)
    lines = []
    for option in options:
        if lines and "#" not in lines[-1][1:] and random.random() < 0.15:
            lines[-1] += f" {option}"
        else:
            comment = random.choice(["", "", "", "  # it's a comment", " "])
            gap = random.choice("     \t")
            lines.append(f"#SBATCH{gap}{option}{comment}")
    for line in random.sample(ODD_LINES, random.choice([0, 0, 1, 2])):
        lines.insert(random.randint(0, len(lines)), line)
    text = "\n".join([random.choice(["#!/bin/bash", "#!/bin/sh -e"]), *lines, "true", ""])
    if random.random() < slip / 2:
        damaged = [
            text.replace("\n", "\r\n"),
            text.replace("true\n", "true\r\n"),
            f"\ufeff{text}",
            f"\n{text}",
            text.replace("#", ""),
            text.replace("true", "tr\0ue"),
            text.partition("\n")[2],
        ]
        text = random.choice(damaged)
    return text
