import fcntl
import json
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import bed as bed_module
import pytest
from browser import chromium, page, web  # noqa: F401
from harness import CHECKOUT, Lab, unavailable

# These need a real drive, which `test_components.py` gives them.
collect_ignore = [] if os.environ.get("TESTBED_DRIVE") else ["test_drives.py"]


def turn(item):
    """Those that wait for Slurm go beside the builds, and those that need the machine go last."""
    group, bed = (item.get_closest_marker(name) for name in ("xdist_group", "bed"))
    if item.get_closest_marker("alone"):
        return 4
    if group:
        return 0 if group.args == ("install",) else 2
    return 1 if bed and bed.kwargs.get("SLURM") else 3


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=turn)
    for item in items:
        if item.get_closest_marker("alone"):
            item.add_marker(pytest.mark.xdist_group("alone"))
        # These marks let `scripts/test --quick` leave the test out.
        if "bed_folder" in item.fixturenames and not item.get_closest_marker("bed"):
            item.add_marker(pytest.mark.bed)
        if {"chromium", "old_python"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def machine(request):
    """A test that is marked `alone` has the cores to itself."""
    is_alone = request.node.get_closest_marker("alone")
    with open(__file__) as door, open(CHECKOUT / "tests/harness.py") as room:
        # Nobody gets in while such a test waits for the room to empty.
        fcntl.flock(door, fcntl.LOCK_EX)
        fcntl.flock(room, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        fcntl.flock(door, fcntl.LOCK_UN)
        yield


@pytest.fixture(scope="session")
def binary():
    if built := os.environ.get("LABQ_TEST_BINARY"):
        return Path(built)
    # The unit tests turn on more features of some crates, so without them all is built twice.
    command = ["cargo", "build", "--locked", "--bins", "--tests"]
    command.append("--message-format=json-render-diagnostics")
    output = subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, check=True).stdout
    built = (Path(json.loads(line).get("executable") or "") for line in output.splitlines())
    return next(path for path in built if path.name == "labq")


@pytest.fixture
def lab(binary, tmp_path):
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory(prefix="labq-") as runtime:
        lab = Lab(binary, tmp_path.resolve(), runtime)
        # However full this machine's disk is.
        config = Path(lab.env["HOME"], ".config/labq/config.toml")
        config.parent.mkdir(parents=True)
        config.write_text("[targets.local]\nmax_full = 100\n")
        yield lab
        lab.kill_everything()
    # pytest keeps each test's folder, and the copies of labq in them would fill a disk.
    for copies in tmp_path.glob("labq-home/hosts/*/bin"):
        shutil.rmtree(copies)


@pytest.fixture
def old_python():
    python = os.environ.get("LABQ_TEST_OLD_PYTHON", "")
    if not os.path.exists(python):
        unavailable("needs Python 3.7 with pandas and PyYAML in LABQ_TEST_OLD_PYTHON")
    return python


@pytest.fixture(scope="session")
def field():
    """The variables that give a `field` test real torch and nnU-Net, with no telemetry."""
    folder = (CHECKOUT / "target/test-tools/field").resolve()
    assert (folder / "pins.txt").exists(), "`scripts/test --field` installs torch and nnU-Net"
    closed = [above for above in folder.parents if not above.stat().st_mode & stat.S_IXOTH]
    assert os.geteuid() != 0 or not closed, f"the test bed's users cannot enter {closed[0]}"
    return {
        "PATH": f"{folder}/bin:/usr/local/bin:/usr/bin:/bin",
        "DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "WANDB_MODE": "disabled",
    }


@pytest.fixture(scope="session")
def bed_folder(binary):
    if os.geteuid() != 0:
        unavailable("the test bed needs root")
    with bed_module.folder_with(binary) as folder:
        yield folder


@pytest.fixture
def bed(request, bed_folder):
    marker = request.node.get_closest_marker("bed")
    with bed_module.Bed(bed_folder, **(marker.kwargs if marker else {})) as bed:
        yield bed
