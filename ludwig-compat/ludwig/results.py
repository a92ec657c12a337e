"""Finds the folders that hold the results of some configurations."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any, Hashable, Iterable, Iterator, Mapping, Sequence

import yaml

from ludwig._labq import find_labq
from ludwig.requests import RESERVED_KEYS, gen_all_param2vals

__all__ = ["gen_all_param2vals", "gen_param_paths"]

_DEFAULT_DRIVE = Path("/Volumes" if sys.platform == "darwin" else "/media") / "ludwig_data"
_NAN = object()


def gen_param_paths(
    project_name: str,
    param2requests: Mapping[str, Sequence[Any]],
    param2default: Mapping[str, Any],
    runs_path: Path | str | None = None,
    ludwig_data_path: Path | str | None = None,
    label_params: Iterable[str] | None = None,
    isolated: bool = False,
    label_n: bool = True,
    verbose: bool = True,
    verbose_plus: bool = False,
    require_all_found: bool = True,
    *,
    research_data_path: Path | str | None = None,
) -> Iterator[tuple[Path, str]]:
    """Yields the folder and a label of each requested configuration that has been run.

    Raises SystemExit after the last one if some are missing, unless `require_all_found` is off.
    """
    if runs_path is not None:
        runs = Path(runs_path)
    elif isolated:
        runs = Path.cwd() / "runs"
    else:
        runs = _drive(ludwig_data_path or research_data_path) / project_name / "runs"
    if not runs.is_dir():
        raise FileNotFoundError(f"{runs} does not exist; run the project, or pass runs_path")

    declared = runs / ".earlier.yaml"
    earlier = (_load(declared) if declared.exists() else None) or {}
    grid = gen_all_param2vals(param2requests, param2default)
    requested = [_identity({**earlier, **configuration}) for configuration in grid]
    wanted = set(requested)
    label_keys = sorted({*param2requests, *(label_params or ())})
    found = 0
    for folder, stored in _configurations(runs, earlier):
        own = {key: value for key, value in stored.items() if key not in RESERVED_KEYS}
        if _identity(own) not in wanted:
            if verbose_plus:
                print(f"{folder.name} is not requested: {own}")
            continue
        found += 1
        label = "\n".join(f"{key}={stored[key]}" for key in label_keys)
        if label_n:
            label += f"\nn={_count_replications(folder)}"
        if verbose:
            print(f"Found {folder}")
        yield folder, label

    if require_all_found and found != len(requested):
        raise SystemExit(
            f"{runs} has {found} folders for the {len(requested)} requested configurations; "
            "run the missing ones, or pass require_all_found=False"
        )


def _drive(named: Path | str | None) -> Path:
    named = named or _configured_drive()
    if named and not os.path.isdir(named):
        raise FileNotFoundError(f"the drive {named} is not a folder; mount it, or pass runs_path")
    if not named and not os.path.ismount(_DEFAULT_DRIVE):
        raise OSError(f"{_DEFAULT_DRIVE} is not mounted; mount it, or pass isolated or runs_path")
    return Path(named or _DEFAULT_DRIVE)


def _configured_drive() -> str:
    labq = find_labq()
    if labq is None:
        return ""
    answer = subprocess.run([labq, "ludwig-drive"], stdout=subprocess.PIPE, check=False)
    return os.fsdecode(answer.stdout).rstrip("\n")


def _configurations(runs: Path, earlier: dict[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for name in sorted(os.listdir(runs)):
        if re.fullmatch(r"param_[0-9]+", name):
            stored = _load(runs / name / "param2val.yaml")
            if stored is not None:
                yield runs / name, {**earlier, **stored}


def _load(path: Path) -> dict[str, Any] | None:
    try:
        loaded = yaml.load(path.read_bytes(), Loader=yaml.FullLoader)
        if isinstance(loaded, dict):
            return loaded
        cause = "it holds no parameters"
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = str(error)
    warnings.warn(f"skipping {path}: {cause}", stacklevel=2)
    return None


def _count_replications(folder: Path) -> int:
    names = (entry.name for entry in folder.iterdir() if entry.is_dir())
    return sum(1 for name in names if re.search(r"num[0-9]", name) and not name.startswith("."))


def _identity(value: Any) -> Hashable:
    """Equal for equal values, for two NaNs, and for a value and the form that labq stores it in."""
    if isinstance(value, dict):
        return dict, frozenset((_identity(key), _identity(item)) for key, item in value.items())
    if isinstance(value, (set, frozenset)):
        return set, frozenset(map(_identity, value))
    if isinstance(value, (list, tuple, range)):
        return list if isinstance(value, list) else tuple, tuple(map(_identity, value))
    if type(value).__module__ == "numpy" and hasattr(value, "ndim"):
        return _identity(tuple(value)) if value.ndim else _scalar_identity(value.tolist())
    return _scalar_identity(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _scalar_identity(value: Any) -> Hashable:
    if isinstance(value, float) and value != value:
        return _NAN
    # What cannot be hashed cannot have been stored either.
    return value if isinstance(value, Hashable) else object()
