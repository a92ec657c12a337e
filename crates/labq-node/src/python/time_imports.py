"""Times the imports of libraries with which a program begins. None of the project's code runs.

Arguments: the file for the reply, the kind of program (script, module or code), and the program.
"""

from __future__ import annotations

import sys

# The folder of the code must not shadow the modules below.
sys.path = [entry for entry in sys.path if entry]

import ast  # noqa: E402
import contextlib  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import time  # noqa: E402
from typing import Iterator  # noqa: E402


def own_files(name: str, folders: list[str]) -> list[str]:
    """The project's files that importing `name` runs, outermost first."""
    parts = name.split(".")
    places = [os.path.join(at, *parts[: n + 1]) for at in folders for n in range(len(parts))]
    paths = (place + end for place in places for end in (".py", "/__init__.py"))
    return [path for path in paths if os.path.isfile(path)]


def imported(node: ast.AST, folder: str) -> Iterator[tuple[str, str | None]]:
    """Each name that is imported outside functions, and for a relative one, from where."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from ((alias.name, None) for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            base = os.path.join(folder, *[".."] * (child.level - 1)) if child.level else None
            stem = [child.module] if child.module else []
            yield from ((name, base) for name in stem)
            yield from ((".".join([*stem, alias.name]), base) for alias in child.names)
        elif not isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield from imported(child, folder)


def libraries(source: bytes, folder: str, roots: list[str], seen: set[str]) -> Iterator[str]:
    for name, base in imported(ast.parse(source), folder):
        files = own_files(name, [base] if base else roots)
        if not files and not base:
            yield name
        for path in map(os.path.realpath, files):
            if path not in seen:
                seen.add(path)
                with open(path, "rb") as file:
                    yield from libraries(file.read(), os.path.dirname(path), roots, seen)


def main() -> None:
    _, reply, kind, program = sys.argv
    roots = [".", "src"]
    if kind == "script":
        roots.insert(0, os.path.dirname(program) or ".")
        with open(program, "rb") as file:
            source = file.read()
    else:
        source = (f"import {program}.__main__" if kind == "module" else program).encode()
    seconds = {}
    for name in dict.fromkeys(libraries(source, roots[0], roots, set())):
        began = time.monotonic()
        # It may be no module, but a name in one.
        with contextlib.suppress(Exception):
            __import__(name)
            seconds[name] = time.monotonic() - began
    with open(reply, "w", encoding="utf-8") as answer:
        json.dump(list(seconds.items()), answer)


main()
