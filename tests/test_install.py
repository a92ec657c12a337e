"""Each way to install labq, outside the checkout, runs a sweep here and on other systems."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import other_systems
import pytest
from harness import CHECKOUT, unavailable
from installing import (
    TOOLS,
    assert_sweeps,
    build,
    build_what_is_missing,
    is_static,
    pip_install,
    use_on_the_bed,
    with_cross_rust,
)

# The builds share their dependencies, so they go one after another.
pytestmark = [pytest.mark.xdist_group("install"), pytest.mark.slow]
OWN_ARCHITECTURE = platform.machine()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, uncommitted changes included, as a git repository."""
    copy = tmp_path_factory.mktemp("source") / "labq"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".git", "target"))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        build(*git, *arguments)
    return copy


@pytest.fixture(scope="module")
def dist(repository, tmp_path_factory):
    """A release for this machine alone."""
    out = tmp_path_factory.mktemp("dist")
    options = ["--profile", "release", "--platform", f"linux-{OWN_ARCHITECTURE}"]
    build(repository / "scripts/dist", "--out", out, *options)
    return out


@pytest.fixture(scope="module")
def from_wheel(dist, repository, tmp_path_factory):
    (wheel,) = dist.glob("*.whl")
    return pip_install(tmp_path_factory.mktemp("wheel"), wheel, repository / "ludwig-compat")


@pytest.fixture(scope="module")
def from_git(repository, tmp_path_factory):
    return pip_install(tmp_path_factory.mktemp("git"), f"git+file://{repository}")


@pytest.fixture(params=["from_wheel", "from_git"])
def installed(request):
    """The folder with the programs that pip has installed."""
    return request.getfixturevalue(request.param)


def assert_runs_the_example(lab, binary):
    lab.binary = binary
    lab.env["PATH"] = lab.env["PATH"].partition(os.pathsep)[2]
    lab.adopt(CHECKOUT / "examples/spirals")
    lab.labq("run", "-r", "1")
    assert lab.states() == ["done"] * 6


@pytest.mark.field
def test_pip_installs_a_static_binary_and_the_library(lab, installed):
    assert is_static(installed / "labq")
    assert_runs_the_example(lab, installed / "labq")

    # The library finds the binary beside it, which is not on the PATH.
    script = "import labq; print(labq.__file__, labq._ask('.', ['--json'], [])['rows'][0]['n'])"
    module, n = lab.call(installed / "python", "-c", script).stdout.split()
    assert Path(module).is_relative_to(installed.parent) and n == "1"
    assert Path(module).with_name("py.typed").exists()


@pytest.mark.field
def test_the_ludwig_command_uses_the_python_that_it_is_installed_in(lab, from_wheel):
    lab.adopt(CHECKOUT / "examples/spirals")
    lab.write("spirals/params.py", "param2requests = {}\nparam2default = {}")
    lab.write("spirals/job.py", "import sys\ndef main(params): print(sys.executable)")
    lab.env["PATH"] = lab.env["PATH"].partition(os.pathsep)[2]
    assert lab.call(from_wheel / "ludwig", "-i").stdout.startswith(str(from_wheel))


@pytest.mark.field
def test_it_runs_a_sweep_on_a_host_without_a_c_library(lab, bed, installed):
    other_systems.without_a_c_library(bed, "lab1")
    use_on_the_bed(lab, installed / "labq", bed, "lab1")
    assert_sweeps(lab, "test ! -e /lib; busybox", "BusyBox")


@pytest.mark.field
def test_a_bare_binary_of_a_release_is_sent_from_beside_labq(lab, bed, binary, dist):
    other_systems.without_a_c_library(bed, "lab1")
    shutil.copy(dist / f"labq-linux-{OWN_ARCHITECTURE}", lab.folder)
    use_on_the_bed(lab, shutil.copy(binary, lab.folder), bed, "lab1")
    assert not is_static(lab.binary)
    assert_sweeps(lab, "busybox", "BusyBox")


@pytest.mark.field
def test_without_a_static_c_library_pip_succeeds_and_labq_names_the_remedy(lab, bed, repository):
    libc = subprocess.check_output(["cc", "-print-file-name=libc.a"], text=True).strip()
    hidden = ["unshare", "--mount", "sh", "-c", 'mount --bind /dev/null "$0" && exec "$@"', libc]
    clone = shutil.copytree(repository, lab.folder / "clone")
    programs = pip_install(lab.folder, clone, prefix=hidden)
    assert not is_static(programs / "labq")
    shutil.rmtree(clone)

    other_systems.without_a_c_library(bed, "lab1")
    # As pipx and uv install it.
    link = lab.folder / "labq"
    link.symlink_to(programs / "labq")
    use_on_the_bed(lab, link, bed, "lab1")
    build_what_is_missing(lab, OWN_ARCHITECTURE)
    assert_sweeps(lab, "busybox", "BusyBox")

    build(programs / "pip", "uninstall", "--quiet", "--yes", "labq")
    assert not list(programs.parent.glob("share/labq/*"))


@pytest.mark.field
def test_with_cargo_from_a_git_url(lab, repository):
    root = lab.folder / "cargo"
    build("cargo", "install", "--locked", "--root", root, "--git", f"file://{repository}", "labq")
    assert_runs_the_example(lab, root / "bin/labq")


def test_the_workspace_and_its_tests_compile_for_macos():
    # Without Apple's C compiler, blake3 has to leave out its C code.
    env = {**with_cross_rust(), "CARGO_FEATURE_NO_NEON": "1"}
    everything = ["--locked", "--workspace", "--all-targets", "--target", "aarch64-apple-darwin"]
    build("cargo", "clippy", *everything, "--", "-D", "warnings", env=env)


def test_the_release_workflow_and_its_script_pass_their_linters():
    programs = TOOLS / "workflow-linters/bin"
    if not programs.exists():
        unavailable("needs actionlint and shellcheck, which scripts/test fetches with micromamba")
    workflows = CHECKOUT.glob(".github/workflows/*.yml")
    build(programs / "actionlint", "-shellcheck", programs / "shellcheck", *workflows)
    build(programs / "shellcheck", "scripts/for-linux")


@pytest.mark.field
def test_it_runs_a_sweep_on_an_old_distribution(lab, bed, installed):
    other_systems.debian_11(bed, "lab1")
    use_on_the_bed(lab, installed / "labq", bed, "lab1")
    assert_sweeps(lab, "getconf GNU_LIBC_VERSION", "glibc 2.31")


@pytest.mark.field
def test_without_home_a_static_binary_loads_no_library_of_an_old_host(lab, bed, from_wheel):
    other_systems.debian_11(bed, "lab1")
    use_on_the_bed(lab, shutil.copy(from_wheel / "labq", bed.shared), bed, "lab1")
    bed.put(bed.home("lab1") / "job.sh", "#!/bin/sh\n#SBATCH --time=1\ntrue\n")
    lab.call("ssh", "lab1", f"env -u HOME LABQ_HOME=$HOME/state {lab.binary} import job.sh")


@pytest.mark.field
def test_the_wheels_of_a_release_need_no_set_up_on_the_other_processor(lab, bed, repository):
    out = lab.folder / "dist"
    build(repository / "scripts/dist", "--profile", "release", "--out", out, env=with_cross_rust())
    (own,), (arm,) = out.glob("*x86_64.whl"), out.glob("*aarch64.whl")
    programs = pip_install(lab.folder, own)
    for_arm = ["--platform", "manylinux2014_aarch64", "--no-deps", "--target", lab.folder / "arm"]
    build(programs / "pip", "install", "--quiet", *for_arm, arm)
    for path, name in [("bin/labq", "aarch64"), ("share/labq/labq-linux-x86_64", "x86_64")]:
        assert (lab.folder / "arm" / path).read_bytes() == (out / f"labq-linux-{name}").read_bytes()

    other_systems.debian_11_on_arm(bed, "lab1")
    use_on_the_bed(lab, programs / "labq", bed, "lab1")
    assert_sweeps(lab, "uname -m", "aarch64")
    (sent,) = bed.home("lab1").glob(".local/state/labq/bin/*/labq")
    assert sent.read_bytes() == (out / "labq-linux-aarch64").read_bytes()


@pytest.mark.field
def test_a_build_with_cargo_makes_the_binary_for_arm_with_one_command(lab, bed, binary):
    other_systems.debian_11_on_arm(bed, "lab1")
    use_on_the_bed(lab, binary, bed, "lab1")
    build_what_is_missing(lab, "aarch64", env=with_cross_rust())
    assert_sweeps(lab, "uname -m", "aarch64")
