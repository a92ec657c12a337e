"""`labq forward` and `labq shell --port`, with a real HTTP server."""

import contextlib
import hashlib
import os
import re
import signal
import socket
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from bed import on_slurm
from harness import PATIENCE, until
from test_lab_access import edit

# The bed's machines share one loopback. So the server answers only a process of its own machine.
SERVER = """
    import contextlib, glob, hashlib, http.server, os, socket, sys, threading, time

    def wait_for(mark):
        while not os.path.exists(f"{os.environ['MARKS']}/{mark}"):
            time.sleep(0.05)

    def is_from_here(port):
        rows = [line.split() for line in open("/proc/net/tcp")]
        names = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}
        for link in glob.glob("/proc/[0-9]*/fd/*"):
            with contextlib.suppress(OSError):
                if os.readlink(link) in names:
                    return True

    together = threading.Barrier(12)

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self, body, times=1):
            self.send_response(200)
            self.end_headers()
            for _ in range(times):
                self.wfile.write(body)

        def do_GET(self):
            if self.path == "/endless":
                return self.answer(bytes(1 << 20), 1 << 20)
            if self.path == "/together":
                together.wait()
            if self.path == "/":
                assert is_from_here(self.client_address[1])
            self.answer(socket.gethostname().encode())

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(hashlib.sha256(body).digest() + body)

    wait_for("listen")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    open(f"{os.environ['MARKS']}/listening", "w").close()
    wait_for("gate")
"""


def fetch(address, data=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(address, data, timeout=PATIENCE) as response:
        return response.read()


def said(process, pattern):
    def found():
        has_ended, output = process.poll() is not None, process.output.read_text()
        match = re.search(pattern, output)
        assert match or not has_ended, output
        return match

    return until(found, pattern)[0]


def address_of(process):
    return said(process, r"http://127\.0\.0\.1:\d+/")


def port_of(address):
    return int(address.rstrip("/").rpartition(":")[2])


def listeners(port):
    """The addresses that listen on a port, as the kernel writes them."""
    lines = [line for name in ("tcp", "tcp6") for line in open(f"/proc/net/{name}")]  # noqa: SIM115
    rows = [(row[1].split(":"), row[3]) for row in map(str.split, lines)]
    return [at[0] for at, state in rows if state == "0A" and int(at[1], 16) == port]


def bed_processes(bed, verb):
    """The pids of this bed's labq, ssh and srun that have the verb as an argument."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            program, *words = path.read_text().split("\0")
            is_ours = str(bed.folder) in " ".join([program, *words])
            if is_ours and verb in words and Path(program).name in ("labq", "ssh", "srun"):
                found.append(int(path.parent.name))
    return found


def start_server(user, target):
    user.write("serve.py", SERVER)
    user.describe("[jobs.a]\ncommand = 'python3 serve.py {port}'\ntime = '10m'")
    user.labq("run", "--on", target, "--detach")
    until(lambda: user.states() == ["running"])


def assert_it_carries_all(address, machine):
    assert fetch(address) == machine.encode()
    assert listeners(port_of(address)) == ["0100007F"]
    # A reader that has stalled holds up no other connection.
    with socket.create_connection(("127.0.0.1", port_of(address))) as stalled:
        stalled.sendall(b"GET /endless HTTP/1.0\r\n\r\n")
        # These are more than the ten sessions that sshd allows, and none ends before all are open.
        with ThreadPoolExecutor(12) as pool:
            assert set(pool.map(fetch, [f"{address}together"] * 12)) == {machine.encode()}
        data = os.urandom(2 << 20)
        assert fetch(address, data) == hashlib.sha256(data).digest() + data


def shell_with_server(bed, target):
    """Returns the process and its address. The bed has one loopback, so that has another port."""
    (bed.marks / "listen").unlink(missing_ok=True)
    script = bed.put(bed.shared / "serve.py", (bed.alice.root / "serve.py").read_text())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    options = ["--on", target, "--gpus", "0", "--port", port]
    shell = bed.alice.start("shell", *options, "--", "python3", script, port)
    address = address_of(shell)
    assert port_of(address) != int(port)
    return shell, address


def test_a_run_behind_a_second_factor_a_jump_host_and_one_channel(bed):
    alice = bed.alice
    edit(alice.folder / ".ssh/config", "Host noisy\n", "Host noisy\n  ProxyJump mfa\n")
    edit(bed.folder / "ssh/noisy.conf", "PidFile", "MaxSessions 1\nPidFile")
    bed.restart("noisy")
    alice.target(["noisy"])
    alice.variables = {"SSH_ASKPASS": bed.folder / "ssh/askpass", "SSH_ASKPASS_REQUIRE": "force"}
    alice.labq("login", "lab")
    start_server(alice, "lab")

    first = alice.start("forward", "a")
    address = address_of(first)
    said(first, "Nothing listens on port")
    with pytest.raises(OSError):
        fetch(address)
    (bed.marks / "listen").touch()
    said(first, "answers now")
    assert_it_carries_all(address, "noisy")
    (pid,) = bed_processes(bed, "forward")
    os.kill(pid, signal.SIGINT)
    assert first.wait(PATIENCE) == 130 and listeners(port_of(address)) == []
    until(lambda: not bed_processes(bed, "tunnel"))

    port = said(first, r"(?<=Forwarding port )\d+")
    second = alice.start("forward", "a.1.0", port)
    assert fetch(address_of(second)) == b"noisy"
    bed.open_gate()
    assert second.wait(PATIENCE) == 0 and "has stopped running" in second.output.read_text()
    until(lambda: alice.states() == ["done"] and not bed_processes(bed, "tunnel"))
    assert "its state is done" in alice.refusal("forward", "a.1.0")
    assert (bed.folder / "log/mfa-answers.log").read_text() == "alice accepted\n"


def test_a_shell_on_a_lab_host_and_a_host_that_goes_down(bed):
    alice = bed.alice
    alice.target(["csh"])
    alice.write("serve.py", SERVER)
    shell, address = shell_with_server(bed, "lab")
    with pytest.raises(OSError):
        fetch(address)
    said(shell, "nothing listens on port")
    (bed.marks / "listen").touch()
    until((bed.marks / "listening").exists)
    assert fetch(address) == b"csh"
    bed.open_gate()
    assert shell.wait(PATIENCE) == 0 and listeners(port_of(address)) == []
    until(lambda: not bed_processes(bed, "tunnel"))

    # The shell's exit code is passed on.
    free = str(port_of(address))
    options = ["--on", "lab", "--gpus", "0", "--port", free]
    assert "of this shell is at" in alice.labq("shell", *options, "--", "false", code=1).stderr

    (bed.marks / "gate").unlink()
    start_server(alice, "lab")
    forward = alice.start("forward", "a")
    address = address_of(forward)
    bed.control("stop", "csh")
    assert forward.wait(PATIENCE) == 1 and listeners(port_of(address)) == []
    assert "cannot forward from csh" in forward.output.read_text()


@on_slurm
def test_a_run_and_a_shell_on_a_compute_node(bed):
    alice = bed.alice
    alice.cluster()
    (bed.marks / "listen").touch()
    start_server(alice, "c")
    until((bed.marks / "listening").exists)
    forward = alice.start("forward", "a.1.0")
    (node,) = bed.slurm("squeue", "--me", "-h", "-t", "running", "-o", "%N")
    assert_it_carries_all(address_of(forward), node)
    assert bed.slurm("squeue", "--steps", "-h", "-o", "%j").count("labq-forward") == 1
    alice.labq("cancel", "--all")
    assert forward.wait(PATIENCE) == 0, forward.output.read_text()
    until(lambda: not bed.queue() and not bed_processes(bed, "tunnel"))

    (bed.marks / "listening").unlink()
    shell, address = shell_with_server(bed, "c")
    (bed.marks / "listen").touch()
    until((bed.marks / "listening").exists)
    assert [fetch(address).decode()] == bed.queue("%N")
    bed.open_gate()
    assert shell.wait(PATIENCE) == 0
    until(lambda: not bed.queue() and not bed_processes(bed, "tunnel"))


def test_a_run_on_this_machine_needs_none_and_others_are_refused(lab):
    lab.write("serve.py", SERVER)
    (lab.marks / "listen").touch()
    lab.labq(
        "run",
        "--name",
        "a",
        "-r",
        "2",
        "-j",
        "1",
        "--detach",
        "--",
        sys.executable,
        "serve.py",
        "{port}",
    )
    until((lab.marks / "listening").exists)
    result = lab.labq("forward", "a")
    assert "runs on this machine" in result.stderr
    assert fetch(result.stdout.strip() + "name") == socket.gethostname().encode()
    assert "its state is queued" in lab.refusal("forward", "a.1.1")
    assert "names no run" in lab.refusal("forward", "b")
    shell = lab.labq("shell", "--gpus", "0", "--port", "8888", "--", "true")
    assert "no forwarding" in shell.stderr
