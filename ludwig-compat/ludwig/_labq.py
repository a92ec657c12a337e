"""Finds the labq binary."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig


def find_labq() -> str | None:
    """Prefers the one in this environment, which need not be activated."""
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    if sys.argv and os.path.isabs(sys.argv[0]):
        folders.append(os.path.dirname(sys.argv[0]))
    return shutil.which("labq", path=os.pathsep.join(folders))
