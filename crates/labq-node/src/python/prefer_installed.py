# Ends the copy of the `labq` module that runs find on PYTHONPATH. That comes before the installed
# packages, so the copy steps aside if there is another of its name.


def _prefer_installed() -> None:
    import importlib.util
    import os
    import sys

    here, path = os.path.dirname(os.path.abspath(__file__)), sys.path[:]
    copy = sys.modules.pop(__name__)
    try:
        sys.path[:] = [folder for folder in path if os.path.abspath(folder) != here]
        spec = importlib.util.find_spec(__name__)
    finally:
        sys.path[:] = path
        sys.modules[__name__] = copy
    # A plain folder of that name has no location.
    if spec and spec.has_location and spec.loader:
        sys.modules[__name__] = installed = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(installed)


_prefer_installed()
