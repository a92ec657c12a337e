"""The other runners. Each gives the seconds that it takes for many runs of /bin/true.

None may pass it an argument, with which it loads the locale and takes half as long again.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from bench import SLOTS, timed

# It holds no more jobs than that at a time.
SPOOLER_ROOM = 900


def xargs(folder: Path, runs: int) -> float:
    # With -I, the line does not become an argument.
    return timed(["xargs", f"-P{SLOTS}", "-I@", "/bin/true"], folder, b"x\n" * runs)


def parallel(folder: Path, runs: int) -> float:
    numbers = "".join(f"{number}\n" for number in range(runs)).encode()
    options = ["--will-cite", f"-j{SLOTS}", "--joblog", "log", "--results", "results/{#}/"]
    return timed(["parallel", *options, "-N0", "/bin/true"], folder, numbers)


def task_spooler(folder: Path, runs: int) -> float:
    script = f"""
        tsp -S {SLOTS}
        for n in $(seq {runs}); do
            tsp /bin/true
            if [ $((n % {SPOOLER_ROOM})) = 0 ]; then tsp -w; tsp -C; fi
        done
        tsp -w
    """
    env = ["env", f"TS_SOCKET={folder}/socket", f"TMPDIR={folder}"]
    try:
        return timed([*env, "sh", "-ec", script], folder)
    finally:
        subprocess.run([*env, "tsp", "-K"], check=True)


def submitit(folder: Path, runs: int) -> float:
    """Its local executor has no slots, so it is given as many jobs at a time as there are."""
    package: Any = __import__("submitit")
    executor = package.LocalExecutor(folder=folder)
    os.sync()
    start = time.perf_counter()
    for _ in range(runs // SLOTS):
        jobs = [executor.submit(subprocess.call, ["/bin/true"]) for _ in range(SLOTS)]
        # Its own `wait` looks only once a second.
        while not all(job.paths.result_pickle.exists() for job in jobs):
            time.sleep(0.001)
    return time.perf_counter() - start


def ask_hyperqueue(folder: Path, *words: str) -> Any:
    """Its server listens on every interface, so it gets a network that has only loopback."""
    script = Path(__file__).with_name("with_hyperqueue.py")
    apart = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "-"]
    os.sync()
    command = [*apart, sys.executable, str(script), *words]
    said = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
    return json.loads(said.splitlines()[-1])


def hyperqueue(folder: Path, runs: int) -> float:
    return float(ask_hyperqueue(folder, "many", str(runs)))
