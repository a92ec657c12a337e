"""`labq -v` shows each request to a host and each call of Slurm, and no secret."""

import re

from bed import on_slurm

SECRET = "s3cret-of-alice"
TOOK = r"\(\d+[µm]?s\)$"


def run_verbosely(alice, target):
    """Returns the lines that `-v` adds, of a sweep that has a secret and reads it."""
    alice.variables["API_KEY"] = SECRET
    alice.describe("""
        [jobs.a]
        command = 'printf %s "$API_KEY" | wc -c > length'
        env.secrets = ["API_KEY"]
    """)
    result = alice.labq("-v", "run", "--on", target)
    assert int(alice.saved("a.1.0", "length")) == len(SECRET)
    assert SECRET not in result.stdout + result.stderr
    return re.findall(r"^\[ *\d+\.\d{3}s\] (.*)", result.stderr, re.MULTILINE)


def test_it_shows_the_requests_to_a_host_with_their_times(bed):
    bed.alice.target(["lab1"])
    lines = run_verbosely(bed.alice, "lab")
    assert re.match(f"lab1: connected {TOOK}", lines[0])
    assert any(re.match(rf"lab1: .+, .+ sent, .+ received {TOOK}", line) for line in lines)
    assert "lab1: connected" not in bed.alice.labq("hosts").stderr


@on_slurm
def test_it_shows_the_calls_of_slurm_with_their_times(bed):
    bed.alice.cluster()
    lines = run_verbosely(bed.alice, "c")
    for call in ("sbatch --parsable ", "squeue "):
        assert any(re.match(f"login: {call}.* {TOOK}", line) for line in lines), lines
