"""Executes a Ludwig project's params.py, and writes its dictionaries to a file as JSON.

Arguments: REPLY_FILE PACKAGE grid|debug
"""

from __future__ import annotations

import base64
import datetime
import enum
import importlib
import json
import math
import os
import sys
import traceback
from typing import Any

RESERVED = ("param_name", "project_path", "job_name", "save_path")


class Refusal(Exception):
    """Has two arguments: the cause and the next step."""


class Encoder:
    """Gives values the form that labq stores, and notes each change of type."""

    def __init__(self) -> None:
        self.notes: set[str] = set()

    def params(self, values: dict[str, Any]) -> dict[str, Any]:
        return {key: self.value(key, value) for key, value in values.items()}

    def value(self, key: str, value: Any) -> Any:
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind is str and not any("\ud800" <= character <= "\udfff" for character in value):
            return value
        if kind is int:
            return value if -(2**63) <= value < 2**63 else {"$int": str(value)}
        if kind is float:
            return value if math.isfinite(value) else {"$float": repr(value)}
        if kind in (list, tuple, set):
            items = [self.value(key, item) for item in value]
            return items if kind is list else {"$" + kind.__name__: items}
        if kind is dict:
            return {"$dict": [[self.value(key, k), self.value(key, v)] for k, v in value.items()]}
        if kind is bytes:
            return {"$bytes": base64.b64encode(value).decode()}
        if kind in (datetime.date, datetime.datetime):
            return {"$timestamp": str(value)}
        if kind is complex:
            return {"$complex": f"{value.real!r}{value.imag:+}j"}
        name = importable_name(value)
        if name:
            return {"$name": name}
        plain = plain_equivalent(key, value)
        self.notes.add(
            f"`{key}` holds a {kind.__name__}, which jobs get as a {type(plain).__name__}"
        )
        return self.value(key, plain)


def importable_name(value: Any) -> str | None:
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (callable(value) and isinstance(module, str) and isinstance(name, str)):
        return None
    return f"{module}.{name}" if getattr(sys.modules.get(module), name, None) is value else None


def plain_equivalent(key: str, value: Any) -> Any:
    kind = type(value)
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        plain = value.tolist()
        if type(plain) is not kind:
            return as_tuples(plain)
    elif isinstance(value, os.PathLike):
        return os.fspath(value)
    elif kind is range:
        return tuple(value)
    elif isinstance(value, dict) and not isinstance(value, enum.Enum):
        return dict(value)
    raise Refusal(
        f"`{key}` holds a {kind.__name__}, which param2val.yaml could not give back",
        "use a number, a string, a tuple or a dict, and build the object in job.py",
    )


def as_tuples(value: Any) -> Any:
    return tuple(as_tuples(item) for item in value) if isinstance(value, list) else value


def dictionary(module: Any, name: str, is_required: bool) -> dict[str, Any]:
    values = getattr(module, name, None if is_required else {})
    if not isinstance(values, dict) or not all(isinstance(key, str) for key in values):
        raise Refusal(
            f"params.py does not define `{name}` as a dict with strings for keys",
            f"write it as {name} = {{'name': value}}",
        )
    return {key: value for key, value in values.items() if key not in RESERVED}


def check(defaults: dict[str, Any], requests: dict[str, Any]) -> None:
    for key, value in defaults.items():
        if isinstance(value, list):
            raise Refusal(f"the default of `{key}` is a list", "make it a tuple")
    for key, values in requests.items():
        if key not in defaults:
            raise Refusal(f"`{key}` is requested but has no default", "add it to param2default")
        if not isinstance(values, list) or not values:
            raise Refusal(
                f"the request for `{key}` is not a list with at least one value",
                f"write it as '{key}': [first, second]",
            )
        if any(isinstance(value, (list, dict)) for value in values):
            raise Refusal(f"the request for `{key}` holds a list or a dict", "use tuples in it")


def load(package: str) -> Any:
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(package + ".params")
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
            ("__main__", "importlib", "_frozen")
        ):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        raise Refusal(
            f"{package}/params.py raised {type(error).__name__} under {sys.executable}",
            "correct what the traceback above shows; LABQ_PYTHON names another Python",
        ) from None


def read(package: str, wants_debug: bool) -> dict[str, Any]:
    module = load(package)
    defaults = dictionary(module, "param2default", True)
    requests = dictionary(module, "param2requests", True)
    check(defaults, requests)
    encoder = Encoder()
    return {
        "defaults": encoder.params(defaults),
        "requests": list(encoder.params(requests).items()),
        "debug": encoder.params(dictionary(module, "param2debug", True)) if wants_debug else None,
        "earlier": encoder.params(dictionary(module, "param2earlier", False)),
        "notes": sorted(encoder.notes),
    }


def main() -> None:
    _, reply_file, package, wanted = sys.argv
    del sys.argv[1:]
    reply: dict[str, Any]
    try:
        reply = {"answer": read(package, wanted == "debug")}
    except Refusal as refusal:
        reply = {"refusal": {"message": refusal.args[0], "help": refusal.args[1]}}
    with open(reply_file, "w", encoding="utf-8") as file:
        json.dump(reply, file)


if __name__ == "__main__":
    main()
