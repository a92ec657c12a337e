"""Times HyperQueue through its Python API, without Python's start and the import.

Arguments: `many RUNS`, or `latency`. It prints the seconds as JSON.
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

from bench import SLOTS
from latency import PAUSE, PROBE, WARM_STARTS, delay

hyperqueue: Any = __import__("hyperqueue.cluster")


def run(client: Any, command: list[str], times: int = 1) -> None:
    """Returns once all have started, since its own waiting looks only once a second."""
    job = hyperqueue.Job(default_workdir=str(Path.cwd()))
    for _ in range(times):
        job.program(command)
    client.submit(job)
    for task in range(times):
        while not Path(f"{task}.stdout").exists():
            time.sleep(0.005)


def main() -> None:
    start, began = time.perf_counter(), time.time_ns()
    workers = hyperqueue.cluster.WorkerConfig(cores=SLOTS)
    with hyperqueue.LocalCluster(str(Path.cwd()), workers) as cluster:
        client = cluster.client()
        if sys.argv[1] == "many":
            run(client, ["/bin/true"], int(sys.argv[2]))
            print(time.perf_counter() - start)
            return
        delays = []
        for number in range(1 + WARM_STARTS):
            mark = Path.cwd() / f"mark{number}"
            run(client, [*PROBE, str(mark)])
            time.sleep(PAUSE)
            delays.append(delay(began, mark))
            began = time.time_ns()
        print(json.dumps(delays))


if __name__ == "__main__":
    main()
