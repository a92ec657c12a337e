"""A stand-in for torch, with the two files that labq reads of a real one."""

import textwrap

WITHOUT_PASCAL = {"version": "2.8.0+cu128", "cuda": "12.8", "targets": "sm_70 sm_75 sm_80 sm_86"}
WITHOUT_VOLTA = {"version": "2.7.1+cu118", "cuda": "11.8", "targets": "sm_75 sm_80 sm_86"}


def files(version, cuda, targets, readable=True):
    """By path. Each import leaves a line in $MARKS/imports."""
    return {
        "torch/__init__.py": textwrap.dedent(f"""
            import os, types
            from . import version
            from .version import __version__
            _C = types.SimpleNamespace(_cuda_getArchFlags=lambda: {targets!r})
            with open(os.environ["MARKS"] + "/imports", "a") as marks:
                print(os.environ.get("LABQ_RUN", "probe"), file=marks)
        """),
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = None\n",
        "torch/lib/libtorch_python.so": f"\x7fELF\0sm_100\0text{targets if readable else ''}\0",
    }
