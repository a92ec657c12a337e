"""The `ludwig` and `ludwig-status` commands."""

import os
import sys

from ludwig._labq import find_labq


def main(verb: str = "ludwig") -> None:
    labq = find_labq()
    if labq is None:
        sys.exit(f"error: `{verb}` needs labq, which is not on the PATH\nhelp: install labq too")
    # Jobs get the packages of the environment that this command is installed in.
    os.environ.setdefault("LABQ_PYTHON", sys.executable)
    os.execv(labq, [labq, verb, *sys.argv[1:]])


def status() -> None:
    main("ludwig-status")


if __name__ == "__main__":
    main()
