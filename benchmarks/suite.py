"""Times labq and its peers in turn, on two slots. `scripts/benchmark` installs them first."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import agent
import data
import dispatch
import forking
import growth
import latency
import listing
import rig
from bench import Bench

PARTS = {
    "latency": latency.measure,
    "dispatch": dispatch.measure,
    "preload": forking.measure,
    "agent": agent.measure,
    "listing": listing.measure,
    "data": data.measure,
    "growth": growth.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--labq", help="the binary [default: a release build of this checkout]")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for unknown in set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown}")
    labq, missed = rig.binary(args.labq), 0
    with tempfile.TemporaryDirectory(prefix="labq-benchmark-") as name:
        bench = Bench(labq, Path(name), args.rounds)
        for part in args.parts or PARTS:
            for figure in PARTS[part](bench):
                print(figure, flush=True)
                missed += figure.is_missed()
    print(f"Aims missed: {missed}")


if __name__ == "__main__":
    main()
