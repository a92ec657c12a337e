"""Reaching hosts: keys, logins, binaries, environments, and what logging out does."""

import json
import os
import shutil
import socket
import subprocess

import pytest
from bed import HELD
from harness import PATIENCE, until

SWEEP = ["run", "--on", "lab", "--name", "a"]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def log_in(bed, user):
    answers = ["SSH_ASKPASS_REQUIRE=force", f"SSH_ASKPASS={bed.folder}/ssh/askpass"]
    user.call("env", *answers, "labq", "login", "lab")


@pytest.mark.parametrize("route", ["mfa behind a jump host", "mfa as the jump host"])
def test_one_login_serves_all_later_commands_and_nothing_prompts(bed, route):
    alice = bed.alice
    hosts, jump = (["mfa"], "jump") if "behind" in route else (["lab1", "lab2"], "mfa")
    for host in hosts:
        edit(alice.folder / ".ssh/config", f"Host {host}\n", f"Host {host}\n  ProxyJump {jump}\n")
        edit(bed.folder / f"ssh/{host}.conf", "PidFile", "MaxSessions 1\nPidFile")
        bed.restart(host)
    alice.target(hosts)
    long = f"{bed.folder}/home/alice/{'long' * 30}"
    alice.variables = {"LABQ_HOME": long, "LABQ_RUNTIME_DIR": long, "DISPLAY": ":0"}
    alice.variables |= {"SSH_ASKPASS": bed.folder / "ssh/askpass", "SSH_ASKPASS_REQUIRE": "force"}
    answers = bed.folder / "log/mfa-answers.log"
    assert "labq login" in alice.labq(*SWEEP, "--", "true", code=1).stderr
    assert not answers.exists()

    log_in(bed, alice)
    client = alice.start(*SWEEP, "-r", "2", "-j", "2", "--", f"echo said; {HELD}")
    bed.started(2)
    assert alice.labq("logs", "a.1.0").stdout == "said\n" and alice.states() == ["running"] * 2
    bed.open_gate("alice-a.1.0")
    until(lambda: alice.labq("fetch") and alice.states() == ["done", "running"])
    assert answers.read_text() == "alice accepted\n"

    bed.as_root("laptop", "pkill", "--uid", "alice", "--exact", "ssh")
    status = alice.labq("status")
    assert "last heard of" in status.stdout and "labq login" in status.stderr
    until(
        lambda: (
            "labq login" in client.output.read_text() or "cannot reach" in client.output.read_text()
        )
    )
    assert answers.read_text() == "alice accepted\n"
    log_in(bed, alice)
    bed.open_gate()
    assert client.wait(PATIENCE) == 0 and answers.read_text() == "alice accepted\n" * 2


def test_host_keys_are_checked_even_if_the_configuration_says_not_to(bed):
    alice, known = bed.alice, bed.folder / "ssh/known_hosts"
    keys = dict(line.split(" ", 1) for line in known.read_text().splitlines())
    known.write_text(f"lab2 {keys['csh']}\nnoisy {keys['noisy']}\n")
    alice.target(["lab1", "lab2", "noisy"])
    hosts = alice.hosts("lab")
    assert "not known" in hosts["lab1"]["cause"] and "labq login" in hosts["lab1"]["cause"]
    assert "has changed" in hosts["lab2"]["cause"] and "ssh-keygen" in hosts["lab2"]["cause"]
    assert hosts["noisy"]["state"] == "ok"

    edit(alice.folder / ".ssh/config", "StrictHostKeyChecking yes", "StrictHostKeyChecking no")
    assert "has changed" in alice.hosts("lab")["lab2"]["cause"]


def test_a_host_that_cannot_run_this_binary_uses_another_or_says_how_to_build_one(bed):
    alice = bed.alice
    bed.put(bed.home("lab1") / "bin/uname", "#!/bin/sh\necho Linux riscv64", mode=0o755)
    bed.put(bed.home("lab1") / ".bashrc", "PATH=~/bin:$PATH")
    alice.target(["lab1"])
    message = alice.labq(*SWEEP, "--", "true", code=1).stderr
    assert "cannot run on its Linux riscv64" in message and "install labq there" in message

    unfit = bed.put(bed.shared / "unfit", "#!/bin/sh\necho GLIBC_2.99 not found; exit 1")
    alice.target(["lab1"], f"binary = '{unfit}'")
    assert "GLIBC_2.99" in alice.labq(*SWEEP, "--", "true", code=1).stderr
    shutil.copy(alice.binary, bed.home("lab1") / "bin")
    alice.labq(*SWEEP, "--", "true")

    (bed.home("lab1") / "bin/labq").unlink()
    alice.target(["lab1"], f"binary = '{alice.binary}'")
    alice.labq(*SWEEP, "-r", "2", "--", "true")


def test_a_home_from_which_no_program_may_run_is_not_blamed_on_the_binary(bed):
    home = bed.folder / "home"
    bed.as_root("lab1", "mount", "-o", "remount,bind,noexec", home)
    bed.alice.target(["lab1"])
    message = bed.alice.labq(*SWEEP, "--", "true", code=1).stderr
    assert "set LABQ_HOME" in message and "build-for" not in message
    bed.put(bed.home("lab1") / ".bashrc", "export LABQ_HOME=/var/tmp/alice")
    bed.alice.labq(*SWEEP, "--", "true")


def test_installing_drops_old_builds_and_nothing_else(bed):
    programs = bed.home("lab1") / "bin"
    bed.put(bed.home("lab1") / ".bashrc", "export LABQ_HOME=$HOME")
    for name in ("tools/labq", "0.0.1-0123456789abcdef/labq"):
        os.utime(bed.put(programs / name, "").parent, (0, 0))
    bed.alice.target(["lab1"])
    assert bed.alice.hosts("lab")["lab1"]["state"] == "ok"
    new, own = sorted(path.parent.name for path in programs.glob("*/labq"))
    assert own == "tools" and not new.startswith("0.0.1")


def test_activation_finds_modules_and_conda_and_a_failed_one_starts_nothing(bed):
    alice, home = bed.alice, bed.home("noisy")
    with (home / ".bashrc").open("a") as file:
        file.write("case $- in *i*) ;; *) return;; esac\nexport ONLY_INTERACTIVE=1\n")
    bed.put(home / "modules/demo/1.0.lua", 'setenv("DEMO", "from-module")')
    hook = (
        'conda() { [ "$2" = torch ] && export CONDA_DEFAULT_ENV=$2 || { echo no env $2; false; }; }'
    )
    bed.put(home / "miniconda3/etc/profile.d/conda.sh", hook)
    job = ["--", "echo $DEMO $CONDA_DEFAULT_ENV >> $MARKS/ended"]

    for broken, cause in [
        ("activate = '''conda activate typo\ntrue'''", "no env typo"),
        ("activate = 'module load missing && true'", "`activate` failed"),
        ("python = '~/gone/bin/python'", "gone/bin/python"),
    ]:
        alice.target(["noisy"], broken)
        assert cause in alice.labq(*SWEEP, *job, code=1).stderr
    assert alice.runs() == {}

    alice.target(
        ["noisy"], "activate = 'module use ~/modules; module load demo; conda activate torch'"
    )
    alice.labq(*SWEEP, *job)
    assert bed.ended() == ["from-module", "torch"]


# As logind does, it ends all that came in through a connection when that is closed.
ENDS_SESSIONS = """
setsid sh -c 'while [ -d /proc/$0 ]; do sleep 0.1; done
    for p in /proc/[0-9]*; do
        [ ${p#/proc/} != $$ ] && grep -qs "SSH_CONNECTION=$SSH_CONNECTION" $p/environ &&
            kill -9 ${p#/proc/}
    done' $PPID < /dev/null > /dev/null 2>&1 &
"""


def test_the_host_check_finds_what_would_end_runs_at_logout(bed):
    alice = bed.alice
    for host in ("lab2", "inner"):
        settings = bed.folder / f"hosts/{host}/etc/systemd/logind.conf.d/lab.conf"
        bed.put(settings, "[Login]\nKillUserProcesses=yes\nRemoveIPC=yes\n")
        bed.restart(host)
    bed.put(bed.home("lab2") / ".bashrc", ENDS_SESSIONS)
    lingering = "mount -t tmpfs none /var/lib && install -D /dev/null /var/lib/systemd/linger/alice"
    bed.as_root("inner", "sh", "-c", lingering)
    alice.target(["lab1", "lab2", "inner", "mfa"])
    log_in(bed, alice)

    report = alice.labq("hosts", "lab", "--check", "--json", code=1).stdout
    lab1, lab2, inner, mfa = json.loads(report)["hosts"]
    assert [host["survives_logout"] for host in (lab1, lab2, inner, mfa)] == [
        True,
        False,
        True,
        None,
    ]
    assert lab1["warnings"] == [] and "cannot promise" in mfa["warnings"][0]
    assert all(
        word in "".join(lab2["warnings"]) for word in ("KillUser", "RemoveIPC", "enable-linger")
    )
    (warning,) = inner["warnings"]
    assert "you linger" in warning
    assert "on lab2, logind ends" in alice.labq("run", "--on", "lab:lab2", "--", "true").stderr


def test_a_run_outlives_its_home_becoming_unwritable(bed):
    alice = bed.alice
    alice.target(["lab1"], "slots = 1")
    job = f"echo kept > file; {HELD.replace('hostname > {out}/host; ', '')}"
    alice.labq(*SWEEP, "-r", "2", "--detach", "--", job)
    bed.started(1)
    bed.as_root("lab1", "chmod", "-R", "a-w", f"{bed.folder}/home/alice")
    bed.open_gate()
    (cause,) = until(lambda: alice.json("status")["held_back"])
    assert "Kerberos" in cause and "kinit" in cause and len(bed.started()) == 1

    # The record is on the local disk, and not only in a process.
    bed.as_root("lab1", "pkill", "-KILL", "--uid", "alice", "--exact", "labq")
    bed.as_root("lab1", "chmod", "-R", "u+w", f"{bed.folder}/home/alice")
    alice.labq("wait")
    assert bed.ended() == ["a.1.0", "a.1.1"] and alice.saved("a.1.0", "file") == "kept\n"


# A realm of its own, which lives just long enough to give out one ticket.
GET_TICKET = """
    cd /tmp; export KRB5_CONFIG=/tmp/krb5.conf KRB5_KDC_PROFILE=/tmp/krb5.conf
    cat > krb5.conf <<END
[libdefaults]
default_realm = BED.INVALID
dns_lookup_kdc = false
[realms]
BED.INVALID = {
kdc = 127.0.0.1:$0
kdc_listen = 127.0.0.1:$0
kdc_tcp_listen = 127.0.0.1:$0
database_name = /tmp/principals
key_stash_file = /tmp/stash
}
END
    /usr/sbin/kdb5_util create -s -P master &&
        /usr/sbin/kadmin.local addprinc -pw secret alice || exit
    /usr/sbin/krb5kdc -n & kdc=$!
    for try in $(seq 100); do echo secret | kinit -l 2h alice && break; sleep 0.1; done
    kill $kdc; klist
"""


def test_a_ticket_that_ends_before_the_run_is_pointed_out(bed):
    alice = bed.alice
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    subprocess.run(bed.on("lab1", "alice", "sh", "-c", GET_TICKET, port), check=True)
    alice.target(["lab1"])
    assert "Kerberos" not in alice.labq(*SWEEP, "--time", "1h", "--", "true").stderr
    message = alice.labq(*SWEEP, "--time", "3h", "-r", "2", "--", "true").stderr
    assert "Kerberos ticket ends in" in message and "kinit" in message


@pytest.mark.parametrize("own_limit", ["", "ConnectTimeout 120"])
def test_a_second_factor_behind_a_proxy_command_leaves_time_to_type(bed, own_limit):
    """S15."""
    alice = bed.alice
    lines = f"Host lab1\n  ProxyCommand ssh -W %h:%p mfa\n  {own_limit}\n"
    edit(alice.folder / ".ssh/config", "Host lab1\n", lines)
    alice.target(["lab1"])
    said = alice.labq(*SWEEP, "--", "true", code=1).stderr
    assert "ProxyCommand asks" in said and "labq login" in said
    answers = bed.folder / "log/mfa-answers.log"
    assert not answers.exists()

    # This user takes longer than a host gets for answering.
    script = f"#!/bin/sh\nsleep 7\nexec {bed.folder}/ssh/askpass\n"
    typist = bed.put(bed.shared / "typist", script, mode=0o755)
    alice.call("env", "SSH_ASKPASS_REQUIRE=force", f"SSH_ASKPASS={typist}", "labq", "login", "lab")
    alice.labq(*SWEEP, "--", "true")
    assert answers.read_text() == "alice accepted\n"


def test_a_quiet_ssh_still_gives_the_cause(bed):
    """S16."""
    alice, known = bed.alice, bed.folder / "ssh/known_hosts"
    config = alice.folder / ".ssh/config"
    config.write_text(f"LogLevel QUIET\n{config.read_text()}")
    keys = dict(line.split(" ", 1) for line in known.read_text().splitlines())
    known.write_text(f"lab2 {keys['csh']}\nmfa {keys['mfa']}\n")
    bed.control("stop", "noisy")
    alice.target(["mfa", "lab1", "lab2", "noisy"])
    hosts = alice.hosts("lab")
    causes = {"mfa": "wants a login", "lab1": "not known", "lab2": "changed", "noisy": "refused"}
    assert all(cause in hosts[name]["cause"] for name, cause in causes.items()), hosts

    wrong_code = ["SSH_ASKPASS_REQUIRE=force", "SSH_ASKPASS=/bin/date"]
    said = alice.call("env", *wrong_code, "labq", "login", "lab:mfa", code=1).stderr
    assert "Permission denied" in said
