"""The configurations that a project asks for."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, Mapping, Sequence

RESERVED_KEYS = frozenset({"param_name", "job_name", "project_path", "save_path"})


def gen_all_param2vals(
    param2requests: Mapping[str, Sequence[Any]], param2default: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yields every combination, with the first key of `param2default` varying fastest."""
    keys = [key for key in param2default if key not in RESERVED_KEYS]
    axes = [param2requests.get(key, [param2default[key]]) for key in keys]
    for values in itertools.product(*reversed(axes)):
        yield dict(zip(keys, reversed(values)))
