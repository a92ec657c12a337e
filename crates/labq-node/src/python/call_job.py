"""Calls a job's function with its parameters, and writes the Series that it returns.

Usage: call_job.py call|call-ludwig MODULE:FUNCTION SERIES_FOLDER JSON...
"""

from __future__ import annotations

import base64
import datetime
import functools
import importlib
import json
import os
import sys
import traceback
from typing import Any, Callable


def find(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def timestamp(text: str) -> datetime.date:
    kind = datetime.datetime if ":" in text else datetime.date
    return kind.fromisoformat(text)


DECODERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": lambda items: tuple(decode(items)),
    "$set": lambda items: set(decode(items)),
    "$dict": lambda pairs: dict(decode(pairs)),
    "$int": int,
    "$float": float,
    "$bytes": base64.b64decode,
    "$timestamp": timestamp,
    "$complex": complex,
    "$name": find,
}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, dict):
        ((tag, content),) = value.items()
        return DECODERS[tag](content)
    return value


def is_series(value: object) -> bool:
    # A job that never imported pandas has no Series, and need not have pandas.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series)


def as_list(result: Any) -> list[Any]:
    if result is None:
        return []
    is_single = isinstance(result, (str, dict)) or hasattr(result, "shape")
    return [result] if is_single or not hasattr(result, "__iter__") else list(result)


def write_series(results: list[Any], folder: str) -> list[str]:
    """Writes all that can be written, and says what is wrong with the rest."""
    problems = []
    for series in results:
        if not is_series(series):
            problems.append(f"the job returned a {type(series).__name__}, not a pandas Series")
        elif series.name is None:
            problems.append("the job returned a Series without a name; set its `name`")
        else:
            path = os.path.join(folder, str(series.name).replace("/", "%2F") + ".csv")
            with open(path, "w", encoding="utf-8", newline="") as file:
                series.to_csv(file, index=True, header=[series.name])
    return problems


def print_own_traceback() -> None:
    kind, error, frames = sys.exc_info()
    while frames and (
        frames.tb_frame.f_code.co_filename == __file__
        or frames.tb_frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen"))
    ):
        frames = frames.tb_next
    traceback.print_exception(kind, error, frames)


def main() -> int:
    _, verb, target, series_folder, *chunks = sys.argv
    module, _, name = target.partition(":")
    # The job may parse the arguments, and must import from its own folder, not from this one.
    del sys.argv[1:]
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    sys.path.insert(0, os.getcwd())
    if os.path.isdir(os.path.join("src", module.partition(".")[0])):
        sys.path.insert(1, os.path.abspath("src"))

    try:
        params = {key: decode(value) for key, value in json.loads("".join(chunks)).items()}
        function: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        results = as_list(function(params))
    except SystemExit as stop:
        if stop.code not in (0, None):
            raise
        results = []
    except Exception:
        print_own_traceback()
        return 1

    is_strict = verb == "call-ludwig"
    if is_strict and not results:
        print("warning: the job returned no Series", file=sys.stderr)
    problems = sorted(set(write_series(results, series_folder)))
    for problem in problems:
        print(f"{'error' if is_strict else 'warning'}: {problem}", file=sys.stderr)
    return 1 if is_strict and problems else 0


if __name__ == "__main__":
    sys.exit(main())
