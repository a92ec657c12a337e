"""Makes a virtual environment that sees this Python's packages, and has its scripts.

Argument: FOLDER
"""

from __future__ import annotations

import os
import shlex
import site
import sys
import sysconfig
import venv

# pip's own script may be a shim of pyenv's, which names no Python.
PIP = ["pip", "pip3", "pip{}.{}".format(*sys.version_info)]


def is_own_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            first = os.fsdecode(file.readline(1000)).strip()
    except OSError:
        return False
    is_plain = first.startswith("#!/") and "\0" not in first
    return is_plain and os.path.realpath(first[2:]) == os.path.realpath(sys.executable)


def main() -> None:
    venv.create(sys.argv[1], system_site_packages=True, symlinks=True)
    scripts = os.path.join(sys.argv[1], "bin")
    commands = {}
    for folder in (sysconfig.get_path("scripts"), os.path.join(site.getuserbase(), "bin")):
        for name in os.listdir(folder) if os.path.isdir(folder) else []:
            path = os.path.join(folder, name)
            if os.path.isfile(path) and is_own_script(path):
                commands[name] = shlex.quote(path)
    commands.update(dict.fromkeys(PIP, "-m pip"))
    python = shlex.quote(os.path.join(scripts, "python"))
    for name, command in commands.items():
        path = os.path.join(scripts, name)
        if not os.path.lexists(path):
            with open(path, "w", encoding="utf-8") as file:
                file.write(f'#!/bin/sh\nexec {python} {command} "$@"\n')
            os.chmod(path, 0o755)


if __name__ == "__main__":
    main()
