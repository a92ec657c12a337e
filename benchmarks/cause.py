"""Times `labq why` on a failed run with a 5 GB log, against `grep` finding the same line."""

from __future__ import annotations

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import rig

LOG_BYTES = 5 << 30
ERROR = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
STEPS = "".join(f"epoch 3 step {step} loss 0.4217 lr 0.001\n" for step in range(30_000))
# Other ranks go on for a while, and the launcher has the last word.
ENDING = f"[rank1]: Traceback (most recent call last):\n[rank1]: {ERROR}\n{STEPS}{'=' * 60}\n"


def timed(command: list[str], project: str) -> tuple[float, float]:
    """Returns the seconds and the megabytes that a command takes to find the error."""
    time = ["/usr/bin/time", "-f", "%e %M"]
    result = subprocess.run(time + command, cwd=project, capture_output=True, text=True, check=True)
    if ERROR not in result.stdout:
        raise SystemExit(f"{command[0]} has not found the error")
    seconds, kilobytes = result.stderr.split()[-2:]
    return float(seconds), int(kilobytes) / 1000


def main() -> None:
    labq, rounds = rig.binary_and_rounds(__doc__)
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as project:
        os.environ["LABQ_HOME"] = home
        subprocess.run([labq, "run", "--", "false"], cwd=project, stderr=subprocess.DEVNULL)
        subprocess.run([labq, "agent", "stop"], stderr=subprocess.DEVNULL, check=True)
        (log,) = Path(project).glob(".labq/attempts/**/output.log")
        with log.open("w") as file:
            file.writelines([STEPS] * (LOG_BYTES // len(STEPS)) + [ENDING])
        os.sync()
        commands = [labq, "why"], ["grep", "-F", ERROR, str(log)]
        times = [[timed(command, project) for command in commands] for _ in range(rounds)]
    seconds = statistics.median(ours[0] for ours, _ in times)
    ratio = statistics.median(ours[0] / theirs[0] for ours, theirs in times)
    megabytes = max(ours[1] for ours, _ in times)
    print(f"{seconds:.2f} s, {ratio:.2f} times as long as grep, and {megabytes:.0f} MB at most")


if __name__ == "__main__":
    main()
