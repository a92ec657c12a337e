"""Runs examples/spirals, and photographs `labq web` for the README.

Needs chromium on PATH, and the Python packages of tests/requirements.txt.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

CHECKOUT = Path(__file__).resolve().parent.parent


def photograph(url: str, picture: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1320, "height": 725}, device_scale_factor=1.5)
        page.goto(f"{url}#metric=loss")
        page.locator(".chart .curve").first.wait_for(state="attached")
        page.screenshot(path=picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=CHECKOUT / "target/debug/labq")
    parser.add_argument("--output", type=Path, default=CHECKOUT / "docs/web.png")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="labq-picture-") as folder:
        project = Path(folder, "spirals")
        results = shutil.ignore_patterns("runs", ".labq")
        shutil.copytree(CHECKOUT / "examples/spirals", project, ignore=results)
        os.environ.update(LABQ_HOME=f"{folder}/home", LABQ_CONFIG=os.devnull)
        labq = [str(args.binary.resolve()), "-C", str(project)]
        # With six replications, the bands are 95% intervals, and narrow.
        subprocess.run([*labq, "run", "-r", "6"], check=True)
        with subprocess.Popen([*labq, "web", "--port", "0"], stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                photograph(server.stdout.readline().decode().strip(), args.output)
            finally:
                server.terminate()
                subprocess.run([*labq, "agent", "stop"], check=True)


if __name__ == "__main__":
    main()
