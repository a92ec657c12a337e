"""Prints the packages that this interpreter can import, one `name==version` on each line."""

from __future__ import annotations

import os
import sys

versions: dict[str, str] = {}
for folder in filter(os.path.isdir, sys.path):
    for entry in os.listdir(folder):
        stem, extension = os.path.splitext(entry)
        if extension in (".dist-info", ".egg-info"):
            name, _, rest = stem.partition("-")
            versions.setdefault(name.lower().replace("_", "-"), rest.partition("-py")[0])

print("labq-packages")
print("python=={}.{}.{}".format(*sys.version_info))
for name, version in sorted(versions.items()):
    print(name + "==" + version)
