"""Log metrics and ask for the time left inside a run, and load results in a notebook.

Outside labq, `log` writes nothing and `time_left` is None, so a script runs unchanged by hand.
"""

# One file, because the binary carries it to runs whose Python lacks the package.

from __future__ import annotations

import json
import os
import sys
import time
import warnings
from typing import TYPE_CHECKING, Any, Iterable, Mapping, Sequence

if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped, unused-ignore]

__all__ = ["LabqError", "curves", "log", "results", "time_left"]


class LabqError(RuntimeError):
    """The `labq` command is missing or has refused. The message has the cause and the next step."""


def log(*mappings: Mapping[str, object], **metrics: object) -> None:
    """Records the values of one step, as in `log(step=3, loss=0.1)` or `log({"val/loss": 0.2})`.

    A value is a number, a numpy or torch scalar, or a mapping of such. NaN and the infinities are
    kept. Nothing here ends a training: what cannot be recorded gets a warning.
    """
    usable = [mapping for mapping in mappings if isinstance(mapping, Mapping)]
    if len(usable) < len(mappings):
        warnings.warn("labq.log takes names and values, as in log(step=3, loss=0.1)", stacklevel=2)
    values = {name: value for mapping in (*usable, metrics) for name, value in mapping.items()}
    line = (json.dumps(_numbers(values)) + "\n").encode()
    path = os.environ.get("LABQ_METRICS")
    if not path:
        return
    try:
        file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            # In one write, so that the lines of several processes do not mix.
            os.write(file, line)
        finally:
            os.close(file)
    except OSError as error:
        warnings.warn(f"labq.log cannot record metrics: {error}", stacklevel=2)


def _numbers(values: Mapping[Any, Any], depth: int = 0) -> dict[str, object]:
    numbers: dict[str, object] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            numbers[str(name)] = _numbers(value, depth + 1)
        elif value is not None:
            try:
                numbers[str(name)] = _number(value)
            # torch raises a RuntimeError for a tensor of several values.
            except (TypeError, ValueError, RuntimeError):
                message = f"labq.log leaves out {name!r}: a {type(value).__name__} is no number"
                warnings.warn(message, stacklevel=3 + depth)
    return numbers


def _number(value: Any) -> float | str:
    plain = value.item() if hasattr(value, "item") else value
    if isinstance(plain, int):
        return int(plain)
    number = float(plain)
    # JSON has no NaN and no infinities. labq and Python's `float` read these words.
    return number if abs(number) < float("inf") else str(number)


def time_left() -> float | None:
    """The seconds until labq stops this attempt, or None if it has no limit.

    That is the first to come of the job's `time`, the end of its Slurm job, and the end of a trial
    of `labq scale`.
    """
    deadline = os.environ.get("LABQ_DEADLINE")
    return max(0.0, float(deadline) - time.time()) if deadline else None


def results(
    *names: str,
    metric: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
    pattern: str | Sequence[str] = (),
    best: bool = False,
    goal: str | Sequence[str] | None = None,
    live: bool = False,
    at: str | None = None,
    over: str | Sequence[str] = (),
    cancelled: bool = False,
    project: str | os.PathLike[str] = ".",
) -> pandas.DataFrame:
    """One row for each configuration, version and metric, as `labq results` gives them.

    `names` are jobs, configurations or runs, and the keywords are that command's options. The
    columns are `job`, the parameters, `metric`, `n`, `mean`, `sd`, `ci95_low`, `ci95_high`,
    `diverged`, `failed`, `unfinished` and `version`.
    """
    options = _options(metric=metric, where=where, by=by, pattern=pattern, goal=goal or ())
    options += _options(at=at or (), over=over)
    flags = {"--best": best, "--live": live, "--cancelled": cancelled}
    options += [flag for flag, is_set in flags.items() if is_set]
    rows = _ask(project, ["--json", *options], names)["rows"]
    for row in rows:
        row["ci95_low"], row["ci95_high"] = row["ci95"] or (None, None)
    figures = ["mean", "sd", "ci95_low", "ci95_high"]
    columns = ["metric", "n", *figures, "diverged", "failed", "unfinished", "version"]
    return _frame(rows, ["job"], columns).astype(dict.fromkeys(figures, float))


def curves(
    *names: str,
    metric: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    pattern: str | Sequence[str] = (),
    project: str | os.PathLike[str] = ".",
) -> pandas.DataFrame:
    """One row for each step of each metric of each run, unfinished ones too.

    The columns are `run`, `job`, the parameters, `rep`, `state`, `metric`, `step`, `value` and
    `version`.
    """
    options = _options(metric=metric, where=where, pattern=pattern)
    found = _ask(project, ["--format=curves", *options], names)["curves"]
    columns = ["rep", "state", "metric", "version"]
    frame = _frame(found, ["run", "job"], columns, added=["step", "value"])
    frame = frame.loc[frame.index.repeat([len(curve["steps"]) for curve in found])]
    steps = [step for curve in found for step in curve["steps"]]
    if all(float(step).is_integer() for step in steps):
        steps = [int(step) for step in steps]
    values = [float(value) for curve in found for value in curve["values"]]
    frame = frame.reset_index(drop=True)
    versions = frame.pop("version")
    return frame.assign(step=steps, value=values, version=versions)


def _options(**options: str | Sequence[str]) -> list[str]:
    return [
        f"--{name}={value}"
        for name, values in options.items()
        for value in ([values] if isinstance(values, str) else values)
    ]


def _frame(
    rows: list[dict[str, Any]], before: list[str], after: list[str], added: Iterable[str] = ()
) -> pandas.DataFrame:
    """Puts the parameters between two groups of columns, as `param_NAME` where a name is taken."""
    try:
        import pandas
    except ImportError as error:
        raise ImportError("labq needs pandas to load results: pip install pandas") from error

    parameters = dict.fromkeys(name for row in rows for name in row["params"])
    taken = {*before, *after, *added}
    table = {name: [row[name] for row in rows] for name in before}
    for name in parameters:
        column = name
        while column in taken or (column != name and column in parameters):
            column = f"param_{column}"
        taken.add(column)
        table[column] = [_hashable(row["params"].get(name)) for row in rows]
    table.update({name: [row[name] for row in rows] for name in after})
    return pandas.DataFrame(table)


def _hashable(value: object) -> object:
    """pandas cannot group by a list."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _ask(project: str | os.PathLike[str], options: list[str], names: Sequence[str]) -> Any:
    # Imported late, since a run that only logs has no use for them.
    import shutil
    import subprocess
    import sysconfig

    # This environment's own comes first. In a notebook's kernel it is often not on PATH.
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    folders.append(os.path.expanduser("~/.local/bin"))
    binary = shutil.which("labq", path=os.pathsep.join(folders))
    if not binary:
        raise LabqError("the labq command is not on PATH; install labq, or add its folder")
    folder = os.path.abspath(os.path.expanduser(project))
    command = [binary, "-C", folder, "results", *options, "--", *names]
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    remarks = answer.stderr.decode(errors="replace")
    if answer.returncode != 0:
        raise LabqError(remarks.strip() or f"labq ended with status {answer.returncode}")
    sys.stderr.write(remarks)
    return json.loads(answer.stdout)
