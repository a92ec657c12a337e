"""Building and installing labq outside the checkout, and using it on the test bed's hosts."""

import os
import subprocess
import sys
from pathlib import Path

from harness import CHECKOUT, unavailable

TOOLS = CHECKOUT / "target/test-tools"
BUILD_ENV = {
    **os.environ,
    "CARGO_TARGET_DIR": str(CHECKOUT / "target/install"),
    # Optimising would take minutes for each, and is no part of installing.
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
}


def with_cross_rust():
    """The variables for a Rust that has the standard library for ARM and for macOS."""
    programs = TOOLS / "cross-rust/bin"
    if not programs.exists():
        unavailable("needs the Rust for other targets that scripts/test fetches with micromamba")
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    return {**BUILD_ENV, "PATH": path, "CARGO_TARGET_DIR": str(CHECKOUT / "target/cross")}


def build(*command, env=BUILD_ENV):
    # The tests that run meanwhile race Slurm's clock.
    subprocess.run(["nice", "-n", "7", *command], env=env, cwd=CHECKOUT, check=True)


def pip_install(folder, *packages, prefix=()):
    """Returns the `bin` of a new environment. `prefix` is a command that runs pip."""
    build(sys.executable, "-m", "venv", folder / "venv")
    build(*prefix, folder / "venv/bin/pip", "install", "--quiet", *packages)
    return folder / "venv/bin"


def is_static(binary):
    said = subprocess.run(["ldd", binary], capture_output=True, text=True)
    return "statically linked" in said.stdout or "not a dynamic executable" in said.stderr


def use_on_the_bed(lab, binary, bed, *hosts):
    """Makes these hosts the target `lab` of this binary, which logs in as alice."""
    lab.binary = binary
    ssh = lab.folder / "bin/ssh"
    ssh.parent.mkdir()
    ssh.write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {bed.folder}/ssh_config "$@"\n')
    ssh.chmod(0o755)
    lab.env["PATH"] = f"{ssh.parent}{os.pathsep}{os.environ['PATH']}"
    with Path(lab.env["HOME"], ".config/labq/config.toml").open("a") as config:
        config.write(f"[targets.lab]\nhosts = {list(hosts)}\nmax_full = 100\n")


def sweep(lab, question):
    """Runs a sweep whose runs save what the command `question` prints. One of them fails."""
    lab.describe(f"""
        [jobs.ask]
        command = "{question} > {{out}}/answer; test {{n}} != 3"
        grid = {{ n = [1, 2, 3] }}
    """)
    return lab.labq("run", "--on", "lab", code=1).stderr


def assert_sweeps(lab, question, answer):
    said = sweep(lab, question)
    assert lab.states() == ["done", "done", "failed"], said
    assert answer in lab.saved("ask.1.0", "answer")


def build_what_is_missing(lab, architecture, env=BUILD_ENV):
    """Sees that labq refuses the sweep, and runs the command that it names."""
    said = sweep(lab, "true")
    assert f"cannot run on its Linux {architecture}" in said
    assert f"`labq build-for {architecture}`" in said
    build(lab.binary, "build-for", architecture, env={**env, "LABQ_HOME": lab.env["LABQ_HOME"]})
