"""What the supervisor's sampling costs, as a share of one core, by the kernel's own count.

Each run is watched for a minute. With --gpus, nvidia-smi's time is counted too.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import rig

WORKLOADS = [("threads", 1), ("processes", 16), ("threads", 128), ("sleepers", 1000)]


def cpu_seconds(pid: int) -> float:
    """Its own, and that of the children it has waited for."""
    own = sum(int(f.read_text().split()[0]) for f in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return own / 1e9 + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def measure(labq: str, kind: str, count: int, gpus: int, seconds: float) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = {**os.environ, "LABQ_HOME": f"{name}/.home", "MARKS": name}
        program = rig.CHECKOUT / "tests/workloads.py"
        script = f"echo $PPID > {name}/pid; exec python3 {program} {kind} {count}"

        def call(*words: str) -> bytes:
            return subprocess.check_output(
                [labq, *words], cwd=name, env=env, stderr=subprocess.PIPE
            )

        call("run", "-d", "--cpus=1", f"--gpus={gpus}", "--", script)
        time.sleep(10)
        supervisor = int((folder / "pid").read_text())
        before = cpu_seconds(supervisor)
        time.sleep(seconds)
        cost = (cpu_seconds(supervisor) - before) / seconds
        (folder / "gate").touch()
        call("wait")
        if not json.loads(call("why", "--json"))["runs"][0]["usage"]:
            raise SystemExit("the run was not sampled")
        call("agent", "stop")
        return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labq", help="the binary [default: a release build of this checkout]")
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    labq = rig.binary(args.labq)
    for kind, count in WORKLOADS:
        print(f"{count} {kind}: {measure(labq, kind, count, args.gpus, args.seconds):.2%}")


if __name__ == "__main__":
    main()
