"""Stands in for dorado: `download MODEL`, and `basecaller MODEL FOLDER`.

It fails in two ways. A file that is cut short crashes it without being named, and a damaged read
only gets a line in the log.
"""

import os
import sys
from pathlib import Path


def download(model: Path) -> None:
    model.mkdir(exist_ok=True)
    (model / "alphabet").write_text("ACGT")


def call_bases(model: Path, folder: Path) -> None:
    alphabet = (model / "alphabet").read_text()
    for path in sorted(folder.glob("*.pod5")):
        header, *reads = path.read_text().splitlines()
        if header != "POD5":
            print("terminate called after throwing an instance of 'IOError'", file=sys.stderr)
            os._exit(134)
        for name, signal in map(str.split, reads):
            if signal.isdigit():
                bases = "".join(alphabet[int(level)] for level in signal)
                print(f"@{name}\n{bases}\n+\n{'I' * len(bases)}")
            else:
                print(f"[error] Failed to get read {name} from {path.name}", file=sys.stderr)


if __name__ == "__main__":
    verb, *paths = sys.argv[1:]
    if verb == "download":
        download(Path(paths[0]))
    else:
        call_bases(Path(paths[0]), Path(paths[1]))
