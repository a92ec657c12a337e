"""The `ludwig` command."""

import os
import sys

from ludwig._labq import find_labq


def main() -> None:
    labq = find_labq()
    if labq is None:
        sys.exit("error: `ludwig` needs labq, which is not on the PATH\nhelp: install labq too")
    # Jobs get the packages of the environment that this command is installed in.
    os.environ.setdefault("LABQ_PYTHON", sys.executable)
    os.execv(labq, [labq, "ludwig", *sys.argv[1:]])


if __name__ == "__main__":
    main()
