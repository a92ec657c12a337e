"""The contract and a short soak on Slurm 24.11, NFS and Samba. Each is a pytest of its own."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest
from bed import TESTBED
from harness import CHECKOUT, unavailable

pytestmark = pytest.mark.field

CONTRACT = "tests/test_contract.py"
SOAK = ["tests/test_soak.py", "-k", "no_run_is_lost"]
DRIVES = "tests/test_drives.py"
# A failing host holds back for a multiple of the time that its attempts took, which is long here.
SLOW_KERNEL = {"LABQ_TEST_PATIENCE": "400"}
NFS = {"TESTBED_DRIVE": "nfs"} | SLOW_KERNEL
SAMBA = {"TESTBED_DRIVE": "cifs"} | SLOW_KERNEL
DEBIAN_13 = {"TESTBED_DEBIAN": "13"}
# Only these start, which saves seconds for each test.
CONTRACT_HOSTS = {"TESTBED_HOSTS": "login csh noisy"}

# Each has the settings of its bed, and pytest's arguments. No cluster has its homes on Samba.
SUITES = {
    "nfs-contract": (NFS | CONTRACT_HOSTS, [CONTRACT, "-k", "local or drive or slurm"]),
    "samba-contract": (SAMBA | CONTRACT_HOSTS, [CONTRACT, "-k", "local or drive"]),
    "samba-cases": (SAMBA, [DRIVES]),
    "nfs-soak": (NFS, SOAK),
    "samba-soak": (SAMBA, SOAK),
    "nfs-cases": (NFS, [DRIVES, "-m", "not samba"]),
    "slurm24-contract": (DEBIAN_13, [CONTRACT, "-k", "ssh or slurm", "--numprocesses", "3"]),
    "slurm24-soak": (DEBIAN_13, SOAK),
}


@pytest.fixture(scope="module")
def results(request, binary):
    """Runs the selected suites side by side, since User-mode Linux uses only one core."""
    if os.geteuid() != 0:
        unavailable("the test bed needs root")
    cores = SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run(name):
        settings, arguments = SUITES[name]
        kernel = [TESTBED.with_name("uml")] if "TESTBED_DRIVE" in settings else []
        command = [*kernel, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
        core = cores.get()
        own = {"LABQ_TEST_BINARY": str(binary), "TESTBED_CORE": str(core), "CI": "true"}
        try:
            environment = {**os.environ, **own, **settings}
            return subprocess.run(
                command, cwd=CHECKOUT, env=environment, capture_output=True, text=True
            )
        finally:
            cores.put(core)

    selected = [item for item in request.session.items if item.function is test_suite_passes]
    names = [item.callspec.params["name"] for item in selected]
    # Each such kernel may take 3 GB.
    with ThreadPoolExecutor(min(cores.qsize(), 4)) as pool:
        yield {name: pool.submit(run, name) for name in names}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("name", SUITES)
def test_suite_passes(results, name):
    result = results[name].result()
    print(result.stdout, result.stderr)
    assert result.returncode == 0


@pytest.mark.bed(DEBIAN=13, SLURM=1)
def test_debian_13_has_the_newer_releases_and_accounting(bed):
    assert bed.slurm("sinfo", "--version")[0].split()[1].startswith("24.11.")
    assert bed.alice.call("ssh", "-V").stderr.startswith("OpenSSH_10.")
    bed.alice.cluster()
    bed.alice.labq("run", "--on", "c", "--", "true")
    assert bed.slurm("sacct", "--noheader", "--allocations")
