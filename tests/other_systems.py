"""Turns a host of the test bed into another system: one without a C library, an old one, or ARM."""

import shutil
import subprocess

from bed import TESTBED, make_busybox_root
from installing import TOOLS


def without_a_c_library(bed, host):
    root = bed.folder / "root-busybox"
    if not root.exists():
        make_busybox_root(root)
    boot(bed, host, root, shell="/bin/sh")


def debian_11(bed, host):
    """Its glibc is 2.31."""
    root = fetched(bed, "debian11-amd64")
    # As on Ubuntu 18.04, users are looked up through a library that a static glibc has to load.
    (root / "etc/nsswitch.conf").write_text("passwd: compat\ngroup: compat\n")
    boot(bed, host, root)


def debian_11_on_arm(bed, host):
    boot(bed, host, fetched(bed, "debian11-arm64"), qemu=fetched(bed, "qemu-aarch64"))


def fetched(bed, name):
    """A copy that the hosts can see."""
    assert (TOOLS / name).exists(), f"`scripts/test --field` fetches {name}"
    if not (bed.folder / name).exists():
        subprocess.run(["cp", "-a", TOOLS / name, bed.folder], check=True)
    return bed.folder / name


def boot(bed, host, root, shell="/bin/bash", qemu=""):
    folder = bed.folder / "hosts" / host
    users = (folder / "etc/passwd").read_text().replace("/bin/bash", shell)
    for system in (folder, root):
        (system / "etc/passwd").write_text(users)
    script = shutil.copy(TESTBED.with_name("other-system"), folder)
    launcher = folder / "launch-sshd"
    launcher.write_text(f"#!/bin/sh\nexec {script} {root} '{qemu}' \"$@\"\n")
    launcher.chmod(0o755)
    bed.restart(host)
