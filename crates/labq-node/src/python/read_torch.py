"""Says which CUDA and which cards this interpreter's torch was built for. It needs no GPU.

Importing torch takes seconds, or minutes on a cluster's file system, so its files are read instead.
Argument: a folder in which to remember what only an import could tell.
"""

from __future__ import annotations

import sys

# The folder of the code must not shadow the modules below.
sys.path = [entry for entry in sys.path if entry]

import contextlib  # noqa: E402
import hashlib  # noqa: E402
import importlib.util  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import re  # noqa: E402
from pathlib import Path  # noqa: E402
from typing import Any  # noqa: E402

# What `torch._C._cuda_getArchFlags` returns is a constant in this library.
LIBRARY = "lib/libtorch_python.so"
# Anything shorter could be another text, or a piece into which the compiler has cut this one.
TARGETS = re.compile(rb"(sm_(?<! sm_)\d+[a-z]?(?: (?:sm|compute)_\d+[a-z]?){2,})\0")


def from_files(folder: Path) -> dict[str, Any] | None:
    facts: dict[str, Any] = {}
    try:
        exec((folder / "version.py").read_bytes(), facts)
        lists = set(TARGETS.findall((folder / LIBRARY).read_bytes())) if facts["cuda"] else {b""}
        (targets,) = lists
        return describe(facts, targets.decode())
    except (OSError, ImportError, KeyError, ValueError):
        return None


def from_import() -> dict[str, Any]:
    torch = importlib.import_module("torch")
    # `torch.cuda.get_arch_list` gives nothing where there is no card.
    flags = getattr(torch._C, "_cuda_getArchFlags", str)()
    return describe({"__version__": torch.__version__, **vars(torch.version)}, flags or "")


def describe(facts: dict[str, Any], targets: str) -> dict[str, Any]:
    return {
        "version": str(facts["__version__"]),
        "cuda": facts.get("cuda"),
        "is_rocm": bool(facts.get("hip")),
        "targets": targets.split(),
    }


def remembered(folder: Path, memory: Path) -> dict[str, Any]:
    files = [folder / name for name in ("__init__.py", "version.py", LIBRARY)]
    stats = [(str(file), file.stat()) for file in files if file.exists()]
    identity = repr([(name, stat.st_size, stat.st_ctime_ns) for name, stat in stats])
    note = memory / f"torch-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(note.read_text()))
    build = from_import()
    with contextlib.suppress(OSError):
        memory.mkdir(exist_ok=True)
        note.write_text(json.dumps(build))
    return build


def has_compat() -> bool:
    """NVIDIA's images put that library on the path only once they have a card."""
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), "/usr/local/cuda/compat/lib.real"]
    return any("compat" in name and Path(name, "libcuda.so.1").exists() for name in folders)


def main() -> None:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit("torch is not where it was a moment ago")
    folder = Path(spec.origin).parent
    build = from_files(folder) or remembered(folder, Path(sys.argv[1]))
    build.update(python="{}.{}".format(*sys.version_info), has_compat=has_compat())
    print("\nlabq-answer", json.dumps(build))


if __name__ == "__main__":
    main()
