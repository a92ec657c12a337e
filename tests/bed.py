"""The test bed's real SSH hosts and Slurm, and users without root who run labq on its laptop."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest
from harness import CHECKOUT, Lab, unavailable, until

TESTBED = CHECKOUT / "tests/testbed/testbed"
UIDS = {"alice": 42001, "bob": 42002}
FIVE = ["lab1", "lab2", "inner", "noisy", "csh"]

# Notes its start, then waits for its own gate, its host's or the common one.
HELD = (
    'echo "$LABQ_RUN $(hostname) $USER ${CUDA_VISIBLE_DEVICES:--}" >> $MARKS/started; '
    "until [ -e $MARKS/gate -o -e $MARKS/gate-$(hostname) -o -e $MARKS/gate-$USER-$LABQ_RUN ]; "
    'do sleep 0.1; done; hostname > {out}/host; echo "$LABQ_RUN" >> $MARKS/ended'
)


# Accounting takes seconds to start, and labq must work without it.
on_slurm = pytest.mark.bed(SLURM=1, ACCT=0)


@contextlib.contextmanager
def folder_with(binary):
    """A folder for the bed, with what outlasts its restarts."""
    with tempfile.TemporaryDirectory(prefix="labq-bed-", dir="/tmp") as name:
        folder = Path(name)
        (folder / ".testbed").touch()
        shutil.copy(binary, folder / "labq")
        (folder / "labq").chmod(0o755)
        yield folder


def make_busybox_root(root):
    """A system that has only BusyBox and /inside."""
    (root / "bin").mkdir(parents=True)
    (root / "etc").mkdir()
    for name in ("inside", "etc/passwd", "etc/group"):
        (root / name).touch()
    shutil.copy("/bin/busybox", root / "bin")
    for tool in subprocess.check_output(["busybox", "--list"], text=True).split():
        if tool != "busybox":
            (root / "bin" / tool).symlink_to("busybox")


class Bed:
    def __init__(self, folder, **settings):
        self.folder = folder
        self.settings = {f"TESTBED_{k}": str(v) for k, v in {"SLURM": 0, **settings}.items()}
        self.shared = folder / "shared"
        self.marks = self.shared / "marks"
        self.drive = self.shared / "drive"
        self.umask = "022"
        self.has_real_drive = bool({**os.environ, **self.settings}.get("TESTBED_DRIVE"))

    def __enter__(self):
        self.control("up")
        for folder in (self.marks, self.drive):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)
        for name in ("started", "ended"):
            (self.marks / name).touch()
            (self.marks / name).chmod(0o666)
        self.alice, self.bob = User(self, "alice"), User(self, "bob")
        return self

    def __exit__(self, *_):
        self.control("down")

    def control(self, verb, *hosts):
        environment = {**os.environ, **self.settings}
        for host in [[host] for host in hosts] or [[]]:
            subprocess.run([TESTBED, verb, self.folder, *host], env=environment, check=True)

    def restart(self, host):
        self.control("stop", host)
        self.control("start", host)

    def on(self, host, user, *command):
        return [TESTBED, "run", self.folder, host, user, *command]

    def first_process(self, host):
        starter = (self.folder / f"run/{host}.pid").read_text().split()[0]
        return Path(f"/proc/{starter}/task/{starter}/children").read_text().split()[0]

    def as_root(self, host, *command):
        enter = ["nsenter", "-t", self.first_process(host), "-m", "-p", "-n"]
        subprocess.run([*enter, *command], check=True)

    def seen_by(self, host, path):
        """A path through that host's mounts, and so through its cache of a real drive."""
        return Path(f"/proc/{self.first_process(host)}/root{path}")

    def home(self, host, user="alice"):
        """As seen from outside."""
        homes = self.folder if host in ("login", "mfa") else self.folder / "hosts" / host
        return homes / "home" / user

    def slurm(self, *command, user="alice"):
        """The lines that one of Slurm's commands prints, even while the login node is off."""
        result = subprocess.run(self.on("ctl", user, *command), capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    def administer(self, *lines):
        """Runs Slurm's commands as its administrator."""
        self.as_root("ctl", "sh", "-ec", "\n".join(lines))

    def queue(self, fields="%i"):
        return self.slurm("squeue", "--me", "--all", "-h", "-r", "-o", fields)

    def mails(self):
        """The arguments of each call of Slurm's `MailProg`."""
        return (self.folder / "slurm/mailbox").read_text().splitlines()

    def wrap_slurm(self, **scripts):
        """Puts a script in front of some of alice's Slurm commands. `real` calls the command."""
        home = self.home("login")
        for name, script in scripts.items():
            text = f'#!/bin/sh\nreal() {{ PATH=/usr/local/bin:/usr/bin {name} "$@"; }}\n{script}\n'
            self.put(home / "bin" / name, text, mode=0o755)
        self.put(home / ".bashrc", "export PATH=$HOME/bin:$PATH\n")

    def put(self, path, text, user="alice", mode=0o644):
        missing = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        for made in (path, *missing):
            os.chown(made, UIDS[user], UIDS[user])
        return path

    @contextlib.contextmanager
    def gpus(self, host):
        """What the stand-in nvidia-smi reports, to edit."""
        path = self.folder / "hosts" / host / "gpus.json"
        state = json.loads(path.read_text())
        yield state
        path.with_suffix(".new").write_text(json.dumps(state))
        path.with_suffix(".new").rename(path)

    def started(self, at_least=0):
        """The id, the host, the user and the cards of each start of `HELD`."""
        lines = lambda: (self.marks / "started").read_text().splitlines()  # noqa: E731
        until(lambda: len(lines()) >= at_least, f"{at_least} starts")
        return [tuple(line.split()) for line in lines()]

    def ended(self):
        return (self.marks / "ended").read_text().split()

    def open_gate(self, name=None):
        (self.marks / (f"gate-{name}" if name else "gate")).touch()

    def put_module(self, name, *lines):
        self.put(self.folder / f"modules/{name}/1.lua", "\n".join(lines))

    def apptainer(self):
        """The folder with its program."""
        prefix = self.folder / "apptainer"
        if not prefix.exists():
            if not shutil.which("micromamba"):
                unavailable("needs micromamba, to fetch Apptainer")
            cache = CHECKOUT / "target/test-tools/mamba"
            cache.mkdir(parents=True, exist_ok=True)
            # Other beds may be filling the same cache.
            create = ["flock", cache, "micromamba", "create", "-qy", "-r", cache, "-p", prefix]
            wanted = ["--override-channels", "--channel", "conda-forge", "apptainer=1.4"]
            subprocess.run([*create, *wanted], check=True, umask=0o022)
        return prefix / "bin"

    def image(self):
        """An archive as `docker save` writes it, of a system that has only BusyBox and /inside."""
        archive, root = self.folder / "busybox.tar", self.folder / "busybox"
        if not archive.exists():
            make_busybox_root(root)
            script = (
                f"tar -C {root} -c . | podman import -q - localhost/busybox && "
                f"podman save -q -o {self.shared}/image localhost/busybox"
            )
            subprocess.run(self.on("jump", "bob", "sh", "-c", script), check=True)
            shutil.move(self.shared / "image", archive)
            archive.chmod(0o644)
        return archive

    def python_with_ludwig(self):
        python = self.folder / "venv/bin/python"
        if not python.exists():
            source = shutil.copytree(CHECKOUT / "ludwig-compat", self.folder / "ludwig-compat")
            pins = CHECKOUT / "tests/requirements.txt"
            for command in (
                ["/usr/bin/python3", "-m", "venv", python.parent.parent],
                [python, "-m", "pip", "install", "-q", "-c", pins, "pandas", source],
            ):
                subprocess.run(command, check=True, umask=0o022)
        return python


class User(Lab):
    """Works in ~/project on the laptop. `root` is that folder as seen from outside."""

    def __init__(self, bed, name):
        self.bed, self.name = bed, name
        self.folder = bed.home("laptop", name)
        if bed.has_real_drive:
            self.folder = bed.seen_by("laptop", bed.folder / "home" / name)
        self.root = self.folder / "project"
        self.marks = bed.marks
        self.binary = bed.folder / "labq"
        self.env = {"PATH": os.environ["PATH"]}
        self.variables = {}
        self.machine = "laptop"
        self.describe("")

    def write(self, name, text):
        return self.bed.put(self.root / name, textwrap.dedent(text), self.name)

    def describe(self, text):
        self.write("labq.toml", f"env.vars.MARKS = '{self.marks}'\n{textwrap.dedent(text)}")

    def adopt(self, source):
        super().adopt(source)
        subprocess.run(["chown", "-R", str(UIDS[self.name]), self.root], check=True)

    def target(self, hosts, *lines, name="lab"):
        lines = [f"[targets.{name}]", f"hosts = {json.dumps(hosts)}", "max_full = 100", *lines]
        lines.insert(0, "targets.local.max_full = 100")
        self.bed.put(self.folder / ".config/labq/config.toml", "\n".join(lines), self.name)

    def cluster(self, *lines, login="login", name="c"):
        lines = [f"[targets.{name}]", f"slurm = '{login}'", "poll = '1s'", *lines]
        self.bed.put(self.folder / ".config/labq/config.toml", "\n".join(lines), self.name)

    def move_to_login_node(self):
        self.machine, self.folder = "login", self.bed.home("login", self.name)
        self.root = self.folder / "project"
        self.describe("")

    def wrap(self, command):
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        inside = ["env", "-C", self.root.name, f"PATH={self.bed.folder}:/usr/local/bin:/usr/bin"]
        masked = ["sh", "-c", f'umask {self.bed.umask}; exec "$@"', "sh"]
        return self.bed.on(self.machine, self.name, *masked, *inside, *variables, *command)

    def outside(self, path):
        inside = self.bed.folder / "home" / self.name
        return self.folder / path.relative_to(inside) if path.is_relative_to(inside) else path

    def hosts(self, *names):
        return {host["name"]: host for host in self.json("hosts", *names)["hosts"]}
