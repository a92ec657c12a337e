"""Each way to install labq, outside the checkout, runs the example."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import CHECKOUT

# The builds share their dependencies, so they go one after another.
pytestmark = [pytest.mark.xdist_group("install"), pytest.mark.slow]
BUILD_ENV = {
    **os.environ,
    "CARGO_TARGET_DIR": str(CHECKOUT / "target/install"),
    # Optimising would take minutes for each, and is no part of installing.
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    "CARGO_PROFILE_RELEASE_LTO": "off",
    "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
}


def build(*command):
    # The tests that run meanwhile race Slurm's clock.
    subprocess.run(["nice", "-n", "7", *command], env=BUILD_ENV, check=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, uncommitted changes included, as a git repository."""
    copy = tmp_path_factory.mktemp("source") / "labq"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".git", "target"))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        build(*git, *arguments)
    return copy


def pip_install(lab, *packages):
    venv = lab.folder / "venv"
    build(sys.executable, "-m", "venv", venv)
    build(venv / "bin/pip", "install", "--quiet", *packages)
    return venv / "bin"


def assert_has_the_library(lab, programs):
    """It finds the binary beside it, which is not on the PATH."""
    script = "import labq; print(labq.__file__, labq._ask('.', ['--json'], [])['rows'][0]['n'])"
    module, n = lab.call(programs / "python", "-c", script).stdout.split()
    assert Path(module).is_relative_to(programs.parent) and n == "1"
    assert Path(module).with_name("py.typed").exists()


def assert_runs_the_example(lab, binary):
    lab.binary = binary
    lab.env["PATH"] = lab.env["PATH"].partition(os.pathsep)[2]
    lab.adopt(CHECKOUT / "examples/spirals")
    lab.labq("run", "-r", "1")
    assert lab.states() == ["done"] * 6


def test_from_a_static_wheel_with_the_ludwig_command(lab, repository):
    build(repository / "scripts/dist", lab.folder / "dist")
    (wheel,) = lab.folder.glob("dist/*.whl")
    programs = pip_install(lab, wheel, repository / "ludwig-compat")
    for binary in (programs / "labq", lab.folder / "dist/labq"):
        assert "statically linked" in lab.call("ldd", binary).stdout
    assert_runs_the_example(lab, programs / "labq")
    assert_has_the_library(lab, programs)

    lab.write("spirals/params.py", "param2requests = {}\nparam2default = {}")
    lab.write("spirals/job.py", "import sys\ndef main(params): print(sys.executable)")
    assert lab.call(programs / "ludwig", "-i").stdout.startswith(str(programs))


def test_with_pip_from_a_git_url(lab, repository):
    programs = pip_install(lab, f"git+file://{repository}")
    assert_runs_the_example(lab, programs / "labq")
    assert_has_the_library(lab, programs)


def test_with_cargo_from_a_git_url(lab, repository):
    root = lab.folder / "cargo"
    build("cargo", "install", "--locked", "--root", root, "--git", f"file://{repository}", "labq")
    assert_runs_the_example(lab, root / "bin/labq")
