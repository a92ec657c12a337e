"""Finds the ways in which this Python imports from the project in the working folder.

Argument: REPLY_FILE
"""

from __future__ import annotations

import sys

# The working folder must neither shadow the modules below nor count as an installation.
sys.path = [entry for entry in sys.path if entry]

import json  # noqa: E402
import os  # noqa: E402
from importlib.machinery import PathFinder  # noqa: E402

# Every submission waits for this script, and `typing` is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

PROJECT = os.path.realpath(os.getcwd())


def is_under(path: str, folder: str) -> bool:
    return os.path.commonpath([os.path.realpath(path), folder]) == folder


def is_project_code(path: str) -> bool:
    """An environment may lie in the project without being its code."""
    prefixes = {os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)}
    in_environment = any(is_under(path, prefix) for prefix in prefixes if is_under(prefix, PROJECT))
    return is_under(path, PROJECT) and not in_environment


def mapped_packages() -> Iterator[tuple[str, str]]:
    """Packages and their places, from the finders that editable installs add."""
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            yield from getattr(module, "MAPPING", {}).items()
    for finder in sys.meta_path:
        yield from getattr(finder, "_redirections", {}).items()


def import_root(package: str, place: str) -> str | None:
    """The folder from which the package can be imported under its name, if there is one."""
    stem = os.path.splitext(os.path.realpath(place))[0] if os.path.isfile(place) else place
    stem = os.path.dirname(stem) if os.path.basename(stem) == "__init__" else stem
    suffix = os.sep + package.replace(".", os.sep)
    root = stem[: -len(suffix)]
    return root if stem.endswith(suffix) and is_under(root, PROJECT) else None


def hooks_ahead_of_the_path() -> Iterator[str]:
    """Build backends such as meson-python answer before PYTHONPATH is looked at."""
    finder: Any
    for finder in sys.meta_path:
        if finder is PathFinder:
            return
        if PROJECT in repr(getattr(finder, "__dict__", "")):
            yield type(finder).__module__


def main() -> None:
    roots = [entry for entry in sys.path if os.path.isabs(entry) and is_project_code(entry)]
    escapes = list(hooks_ahead_of_the_path())
    renamed = {}
    for package, place in mapped_packages():
        if not is_project_code(place):
            continue
        root = import_root(package, place)
        if root:
            roots.append(root)
        elif os.path.isdir(place) and package.isidentifier():
            renamed[package] = os.path.relpath(os.path.realpath(place), PROJECT)
        else:
            escapes.append(package)
    relative = [os.path.relpath(os.path.realpath(root), PROJECT) for root in roots]
    answer = {"roots": list(dict.fromkeys(relative)), "renamed": renamed, "escapes": escapes}
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump({"answer": answer}, file)


if __name__ == "__main__":
    main()
