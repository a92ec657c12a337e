"""Prints the packages that this interpreter can import, one `name==version` on each line.

Before those come the folders in which they lie.
"""

from __future__ import annotations

import os
import sys

versions: dict[str, str] = {}
for folder in filter(os.path.isdir, sys.path):
    entries = map(os.path.splitext, os.listdir(folder))
    stems = [stem for stem, extension in entries if extension in (".dist-info", ".egg-info")]
    if stems:
        print("labq-package-folder " + folder)
    for stem in stems:
        name, _, rest = stem.partition("-")
        versions.setdefault(name.lower().replace("_", "-"), rest.partition("-py")[0])

print("labq-packages")
print("python=={}.{}.{}".format(*sys.version_info))
for name, version in sorted(versions.items()):
    print(name + "==" + version)
