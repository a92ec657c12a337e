"""Prints the source of the installed packages that a command starts, the nearest files first.

Nothing of them is imported. Argument: JSON with the command's `words`, the `project`, and the
`modules` that its own scripts import.
"""

from __future__ import annotations

import sys

# The folder of the code must not shadow the modules below.
sys.path = [entry for entry in sys.path if entry]

import glob  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import re  # noqa: E402
import shutil  # noqa: E402
import sysconfig  # noqa: E402
from collections import deque  # noqa: E402
from importlib.util import find_spec  # noqa: E402

MOST_FILES_IN_PACKAGE = 200
LONGEST_FILE = 1 << 20
IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|.*)", re.MULTILINE)


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(LONGEST_FILE)
    except OSError:
        return ""


def imports_in(text: str, package: str) -> list[str]:
    """The modules that a file of this package may load."""
    modules = []
    for source, names in IMPORT.findall(text):
        dots = len(source) - len(source.lstrip("."))
        above = package.rsplit(".", dots - 1)[0] if dots else ""
        source = ".".join(filter(None, [above, source[dots:]]))
        modules += [source] if source else []
        modules += [f"{source}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names)]
    return modules


def roots_of(package: str) -> list[str]:
    """The folders that have an installed package, unless it is of the standard library."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return []
    places = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    roots = [os.path.dirname(place) for place in places if os.path.isabs(place)]
    return [root for root in roots if root != sysconfig.get_path("stdlib")]


def sources_of(package: str, entries: list[str]) -> dict[str, str]:
    """The libraries that a package uses have options of their own, so they are left out."""
    roots, pending, seen = roots_of(package), deque(entries), set()
    sources: dict[str, str] = {}
    while pending and len(sources) < MOST_FILES_IN_PACKAGE:
        module = pending.popleft()
        if module in seen or module.split(".")[0] != package:
            continue
        seen.add(module)
        for ending, parent in ((".py", module.rpartition(".")[0]), ("/__init__.py", module)):
            for path in (os.path.join(root, module.replace(".", "/") + ending) for root in roots):
                if os.path.isfile(path):
                    sources[path] = read(path)
                    pending.extend(imports_in(sources[path], parent))
    return sources


def main() -> None:
    job = json.loads(sys.argv[1])
    words, modules = job["words"], []
    # `uv run` enters the project's own environment.
    folders = [os.path.join(job["project"], ".venv/bin")] if "uv" in words else []
    path = os.pathsep.join([*folders, os.environ.get("PATH", "")])
    sources: dict[str, str] = {}
    for before, word in zip(["", *words], words):
        program = shutil.which(os.path.expanduser(word), path=path) or ""
        is_script = re.match("#!.*(python|\n'''exec')", read(program))
        if before == "-m":
            modules += [word, f"{word}.__main__"]
        elif is_script:
            sources[program] = read(program)
            modules += imports_in(sources[program], "")
        # The program may belong to another environment than this interpreter.
        if is_script or os.path.basename(program).startswith("python"):
            prefix = glob.escape(os.path.dirname(os.path.dirname(os.path.abspath(program))))
            sys.path[:0] = glob.glob(f"{prefix}/lib/python*/site-packages")
    modules += job["modules"]
    for package in dict.fromkeys(module.split(".")[0] for module in modules):
        sources.update(sources_of(package, modules))
    print("\nlabq-answer", json.dumps(list(sources.items())))


if __name__ == "__main__":
    main()
