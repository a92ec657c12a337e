"""What the benchmarks share: the binary to time, and the test bed."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator

CHECKOUT = Path(__file__).resolve().parent.parent
TESTBED = str(CHECKOUT / "tests/testbed/testbed")


def binary(named: str | None) -> str:
    """By default a static one, as `pip install` builds it."""
    if named is None:
        build = ["cargo", "rustc", "--release", "--locked", "--package", "labq", "--bin", "labq"]
        subprocess.run([*build, "--", "-Ctarget-feature=+crt-static"], cwd=CHECKOUT, check=True)
    return os.path.abspath(named or CHECKOUT / "target/release/labq")


def binary_and_rounds(description: str | None) -> tuple[str, int]:
    """Reads the command line of a benchmark that has no options of its own."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--labq", help="the binary [default: a release build of this checkout]")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    return binary(args.labq), args.rounds


@contextlib.contextmanager
def bed_with(script: str, **settings: str) -> Iterator[tuple[str, str]]:
    """Gives the folder of a running bed, and a copy of the script that its users can run."""
    with tempfile.TemporaryDirectory(prefix="labq-bed-", dir="/tmp") as bed:
        environment = {**os.environ, **settings}
        subprocess.run([TESTBED, "up", bed], env=environment, stdout=sys.stderr, check=True)
        try:
            shutil.copy(__file__, f"{bed}/shared")
            yield bed, shutil.copy(script, f"{bed}/shared")
        finally:
            subprocess.run([TESTBED, "down", bed], check=True)
