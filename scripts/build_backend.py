"""How pip builds labq: with maturin, but static on Linux, and with the source for `labq build-for`.

The hooks are those of PEP 517. This file runs on Python 3.7.
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import sys
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

# What it takes to build the binary.
SOURCE = ["Cargo.toml", "Cargo.lock", "crates", "python/labq/__init__.py", "scripts/for-linux"]

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    arguments = maturin.get_maturin_pep517_args(config_settings)

    def build(*rustc_flags: str) -> str:
        separator = ["--"] if rustc_flags and "--" not in arguments else []
        settings = {"maturin.build-args": [*arguments, *separator, *rustc_flags]}
        return maturin.build_wheel(wheel_directory, settings, metadata_directory)

    if sys.platform != "linux":
        name = build()
    else:
        try:
            name = build("-Ctarget-feature=+crt-static")
        except SystemExit:
            # The flag affects only the last step, so nothing else is compiled again.
            print("labq: the static build failed; trying the shared C library", flush=True)
            name = build()
    add_shared_files(Path(wheel_directory, name), {"source.tar.gz": source_archive()})
    return name


def source_archive() -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", format=tarfile.GNU_FORMAT) as tar:
        for path in SOURCE:
            tar.add(path)
    return archive.getvalue()


def add_shared_files(wheel: Path, files: Mapping[str, bytes]) -> None:
    """Adds files that pip installs in `share/labq/`, beside `bin/`."""
    with zipfile.ZipFile(wheel) as old:
        entries = [(entry, old.read(entry)) for entry in old.infolist()]
    with zipfile.ZipFile(wheel, "w") as new:
        for entry, content in entries:
            package, is_record, _ = entry.filename.partition(".dist-info/RECORD")
            if is_record:
                for name, added in files.items():
                    path = f"{package}.data/data/share/labq/{name}"
                    added_entry = zipfile.ZipInfo(path, entry.date_time)
                    added_entry.external_attr = entry.external_attr
                    new.writestr(added_entry, added, zipfile.ZIP_DEFLATED)
                    content = record_line(path, added) + content
            new.writestr(entry, content)


def record_line(path: str, content: bytes) -> bytes:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{path},sha256={digest},{len(content)}\n".encode()
