"""Prints the mean test accuracy of each configuration. The results are plain files."""

from __future__ import annotations

import json
from pathlib import Path
from statistics import mean


def main() -> None:
    print("hidden     lr  runs  accuracy")
    for configuration in sorted(Path(__file__).parent.glob("runs/train/param_*")):
        files = configuration.glob("*/saves/result.json")
        results = [json.loads(file.read_text()) for file in files]
        if results:
            first, accuracy = results[0], mean(result["accuracy"] for result in results)
            print(f"{first['hidden']:6} {first['lr']:6} {len(results):5} {accuracy:9.3f}")


if __name__ == "__main__":
    main()
