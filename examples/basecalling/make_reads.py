"""Writes 200 files of reads into a folder. One is cut short, and one has a damaged read."""

import random
import sys
from pathlib import Path

noise = random.Random(0)
for number in range(200):
    signal = "".join(noise.choices("0123", k=40))
    text = {57: "PO", 140: f"POD5\nread{number} ????\n"}.get(
        number, f"POD5\nread{number} {signal}\n"
    )
    path = Path(sys.argv[1], f"flowcell{number // 100}", f"{number:03}.pod5")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
