"""A test bed of the soak's own, and alice's processes on it."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
TESTBED = CHECKOUT / "tests/testbed/testbed"
ALICE = 42001
NODES = ("n1", "n2")
# Not Slurm's controller, whose loss of state would put Slurm to the test.
HOSTS = ("laptop", "lab1", "inner", "jump", "lab2", "noisy", "login", *NODES)


@dataclass(frozen=True)
class Process:
    host: str
    pid: int
    # As its host numbers it.
    inner_pid: int
    start: str
    words: tuple[str, ...]

    def kill(self) -> bool:
        """False if it has ended by itself. A pid that has been reused is left alone."""
        with contextlib.suppress(OSError), open(os.pidfd_open(self.pid)) as handle:
            if start_of(self.pid) == self.start:
                signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
                return True
        return False


def start_of(pid: int) -> str:
    state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    if state == "Z":
        raise ProcessLookupError(pid)
    return fields[18]


class Bed:
    def __init__(self, folder: Path, binary: Path) -> None:
        self.folder = folder
        self.home = folder / "hosts/laptop/home/alice"
        self.off: set[str] = set()
        (folder / ".testbed").touch()
        shutil.copy(binary, folder / "labq")
        (folder / "labq").chmod(0o755)

    def __enter__(self) -> "Bed":
        self.control("up")
        return self

    def __exit__(self, *_: object) -> None:
        self.control("down")

    def control(self, verb: str, *host: str) -> None:
        environment = {**os.environ, "TESTBED_SLURM": "1", "TESTBED_ACCT": "0", "TESTBED_CRON": "1"}
        command = [str(TESTBED), verb, str(self.folder), *host]
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)

    def cut(self, host: str) -> None:
        self.control("stop", host)
        self.off.add(host)
        if host in NODES:
            # The controller does so by itself after five minutes.
            self.set_node(host, "State=DOWN", "Reason=off").check_returncode()

    def restore(self, host: str) -> None:
        self.control("start", host)
        self.off.remove(host)
        if host in NODES:
            # Refused if the node has reported back first, which does as well.
            self.set_node(host, "State=RESUME")

    def set_node(self, node: str, *settings: str) -> subprocess.CompletedProcess[bytes]:
        enter = ["nsenter", "--target", str(self.first_process("ctl")), "--mount", "--pid", "--net"]
        update = ["scontrol", "update", f"NodeName={node}", *settings]
        return subprocess.run([*enter, *update], capture_output=True)

    def first_process(self, host: str) -> int:
        starter = (self.folder / f"run/{host}.pid").read_text().split()[0]
        return int(Path(f"/proc/{starter}/task/{starter}/children").read_text().split()[0])

    def labq(self, *args: str) -> list[str]:
        """The command that runs labq in alice's project on the laptop."""
        enter = [str(TESTBED), "run", str(self.folder), "laptop", "alice"]
        return [*enter, "env", "-C", "project", str(self.folder / "labq"), *args]

    def processes(self) -> Iterator[Process]:
        """Those of alice in the pid namespaces of this bed's hosts, and so nobody else's."""
        up = (host for host in HOSTS if host not in self.off)
        hosts = {os.readlink(f"/proc/{self.first_process(host)}/ns/pid"): host for host in up}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                pid = int(entry.name)
                start = start_of(pid)
                if (host := hosts.get(os.readlink(entry / "ns/pid"))) is None:
                    continue
                lines = map(str.split, (entry / "status").read_text().splitlines())
                status = {name: values for name, *values in lines}
                words = os.fsdecode((entry / "cmdline").read_bytes()).replace("\0", " ").split()
                if words and int(status["Uid:"][0]) == ALICE:
                    yield Process(host, pid, int(status["NSpid:"][-1]), start, tuple(words))

    def logs(self) -> list[Path]:
        """Of clients, agents and Slurm's workers."""
        state = "home/alice/.local/state/labq"
        patterns = ["clients.log", f"hosts/*/{state}/hosts/*/agent.log", f"{state}/**/slurm/logs/*"]
        patterns.append("hosts/laptop/home/alice/*/.labq/ledger/*/slurm/logs/*")
        return [log for pattern in patterns for log in self.folder.glob(pattern)]
