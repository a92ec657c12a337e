"""Prints the packages that this interpreter can import, one `name==version` on each line.

Before those come the folders in which they lie, and the packages that are not installed as copies.
"""

from __future__ import annotations

import os
import sys

versions: dict[str, str] = {}
sources: dict[str, str] = {}
standard_library = os.path.dirname(os.__file__)
for folder in filter(os.path.isdir, sys.path):
    entries = [os.path.splitext(entry) for entry in os.listdir(folder)]
    if not folder.startswith(standard_library) and not folder.endswith("-packages"):
        for stem, extension in entries:
            if stem.isidentifier() and extension in ("", ".py"):
                sources.setdefault(stem, os.path.join(folder, stem + extension))
    stems = [stem for stem, extension in entries if extension in (".dist-info", ".egg-info")]
    if stems:
        print("labq-package-folder " + folder)
    for stem in stems:
        name, _, rest = stem.partition("-")
        versions.setdefault(name.lower().replace("_", "-"), rest.partition("-py")[0])

# An editable install may add a finder to Python, and no folder to its path.
for name, module in list(sys.modules.items()):
    if name.startswith("__editable__"):
        for package, place in getattr(module, "MAPPING", {}).items():
            sources.setdefault(package, place if os.path.exists(place) else place + ".py")
for finder in sys.meta_path:
    for package, place in getattr(finder, "_redirections", {}).items():
        is_package = os.path.basename(place) == "__init__.py"
        sources.setdefault(package, os.path.dirname(place) if is_package else place)
for package, place in sources.items():
    print("labq-source " + package + " " + place)

print("labq-packages")
print("python=={}.{}.{}".format(*sys.version_info))
for name, version in sorted(versions.items()):
    print(name + "==" + version)
