"""Real Apptainer and real Podman, without root. The image is BusyBox."""

import json
import socket
import subprocess
import time
from pathlib import Path

import pytest
from bed import HELD, UIDS, on_slurm
from harness import until

# Each worker of pytest would fetch its own Apptainer otherwise.
pytestmark = pytest.mark.xdist_group("containers")
engines = pytest.mark.parametrize("engine", ["apptainer", "podman"])

ODD = 'it\'s $(id) `id`, "x"\ny'
LOOK = """
    set -e
    test -e /inside && ! command -v sbatch
    id -u > "$1/uid"
    printf %s "$ODD" > "$1/odd"
    echo "$LICENCE" | md5sum > "$1/secret"
    cat "$2/a" /extra/b > "$1/read"
    df -k /dev/shm | awk 'END { print $2 }' > "$1/shm"
    echo "$LABQ_DEADLINE" > "$1/deadline"
    touch left
"""


def environment(bed, engine, keys=""):
    """Apptainer comes as on many clusters: it is not on the PATH until it is set up."""
    path = f"env.activate = 'PATH={bed.apptainer()}:$PATH'" if engine == "apptainer" else ""
    source = keys if "dockerfile" in keys else f"image = '{bed.image()}'{keys}"
    return f"{path}\nenv.container = {{ engine = '{engine}', {source} }}\n"


@on_slurm
@engines
@pytest.mark.parametrize("target", ["lab", "c"])
def test_a_run_has_its_files_values_and_user_in_a_container(bed, engine, target):
    alice = bed.alice
    alice.target(["lab1"], "[targets.c]", "slurm = 'login'", "poll = '1s'")
    alice.variables = {"LICENCE": "hush-hush"}
    bed.put(bed.shared / "extra/b", " and a mount")
    alice.write("scans/a", "data")
    alice.write("look.sh", LOOK)
    alice.describe(f"""
        {environment(bed, engine, f", mounts = ['{bed.shared}/extra:/extra:ro']")}
        env.secrets = ["LICENCE"]
        env.vars.ODD = {json.dumps(ODD)}
        data.scans.path = "scans"
        jobs.a = {{ command = "sh look.sh {{out}} {{data.scans}}", memory = "1G", time = "30m" }}
        jobs.b = {{ command = "cat {{after.a}}/*/read > {{out}}/read", after = ["a"] }}
    """)
    assert alice.labq("run", "--on", target).stderr.count("Loading the image") == 1
    assert "image" not in alice.labq("run", "a", "--on", target, "-r", "2").stderr
    saved = lambda name: alice.saved("a.1.1", name)  # noqa: E731
    assert saved("uid") == f"{UIDS['alice']}\n" and saved("odd") == ODD and saved("left") == ""
    assert saved("secret") == alice.call("sh", "-c", "echo hush-hush | md5sum").stdout
    assert saved("read") == alice.saved("b.1.0", "read") == "data and a mount"
    assert 0 < int(saved("deadline")) - time.time() <= 1800
    assert int(saved("shm")) >= 1 << 20
    record = (alice.outside(Path(alice.runs()["a.1.1"]["dir"])) / "run.json").read_text()
    assert json.loads(record)["container"]["engine"] == engine and "hush" not in record
    assert saved("deadline").strip() not in record
    assert "outlasted" not in alice.labq("logs", "a.1.1").stdout


@engines
def test_cancel_stops_the_container_and_a_shell_enters_it(bed, engine):
    alice = bed.alice
    bed.put(alice.folder / ".config/labq/config.toml", "targets.local.max_full = 100")
    alice.describe(f"""
        {environment(bed, engine, f", mounts = ['{bed.marks}']")}
        jobs.a.command = '''setsid sleep 86399 & {HELD}'''
    """)
    is_running = lambda: alice.call("pgrep", "-xf", "sleep 86399", code=None).returncode == 0  # noqa: E731
    alice.labq("run", "--detach")
    bed.started(1)
    until(is_running)
    alice.labq("cancel", "--all")
    assert alice.states() == ["cancelled"] and not is_running()
    assert engine != "podman" or not alice.call("podman", "ps", "--all", "--quiet").stdout
    assert alice.labq(
        "shell", "--gpus", "0", "--", "ls", "/inside", "labq.toml"
    ).stdout.split() == ["/inside", "labq.toml"]


def test_a_dockerfile_is_built_once_and_a_broken_one_shows_its_log(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.call("ssh", "lab1", f"podman load -q -i {bed.image()}")
    alice.describe(f"""
        {environment(bed, "podman", "dockerfile = 'Dockerfile'")}
        jobs.a = {{ command = "cp /built {{out}}", setup = "test -e /built" }}
    """)
    alice.write("Dockerfile", "FROM localhost/busybox\nRUN echo no such package; false")
    assert "| no such package" in alice.labq("run", "--on", "lab", code=1).stderr
    alice.write("Dockerfile", "FROM localhost/busybox\nRUN echo yes > /built")
    assert "Building the image" in alice.labq("run", "--on", "lab").stderr
    assert "Building" not in alice.labq("run", "--on", "lab", "-r", "2").stderr
    assert alice.saved("a.1.1", "built") == "yes\n"


@pytest.mark.bed(SLURM=1, ACCT=0, SPEED=10)
def test_a_run_in_a_container_goes_on_past_the_time_limit(bed):
    """Field case 5."""
    alice = bed.alice
    alice.cluster("partition = 'short'")
    alice.describe(f"""
        {environment(bed, "apptainer")}
        [jobs.a]
        command = '''command -v sbatch scontrol && exit 1
        echo piece >> {{out}}/pieces; [ $(wc -l < {{out}}/pieces) = 2 ] || sleep 600'''
        time = "5m"
        resume = true
    """)
    alice.labq("run", "--on", "c")
    assert alice.saved("a.1.0", "pieces") == "piece\npiece\n"


@engines
def test_a_run_is_replayed_in_its_container(bed, engine):
    alice = bed.alice
    alice.target(["lab1"])
    alice.describe(f"{environment(bed, engine)}jobs.a.command = 'ls /inside | tee {{out}}/got'")
    alice.labq("run")
    assert alice.labq("replay", "a.1.0").stdout == "/inside\n"


def test_an_image_is_built_from_a_definition_or_sent_as_a_data_set(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.write(
        "own.def", f"Bootstrap: docker-archive\nFrom: {bed.image()}\n%files\n own.def /built"
    )
    command = "jobs.a.command = 'ls /built'"
    alice.describe(environment(bed, "apptainer", "dockerfile = 'own.def'") + command)
    assert "Building the image" in alice.labq("run").stderr

    alice.call("sh", "-c", "cp .labq/images/*.sif own.sif")
    described = environment(bed, "apptainer").replace(str(bed.image()), "{data.image}")
    alice.describe(f"{described}data.image.path = 'own.sif'\n{command}")
    alice.labq("run", "--on", "lab", "-r", "2")
    assert alice.labq("logs", "a.1.1").stdout.endswith("/built\n")


@engines
def test_the_warning_reaches_the_program_in_its_container(bed, engine):
    alice = bed.alice
    alice.target(["lab1"])
    alice.describe(f"""
        {environment(bed, engine)}
        [jobs.a]
        command = "trap 'echo saving; exit' USR1; while :; do sleep 0.1; done"
        time = "20s"
        resume = true
        signal = "USR1"
        signal_lead = "10s"
    """)
    assert "after the warning" in alice.labq("run", code=1).stderr
    assert "saving" in alice.labq("logs", "a.1.0").stdout


@engines
def test_an_image_is_pulled_from_a_registry_once(bed, engine):
    alice = bed.alice
    alice.target(["lab1"])
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"localhost:{free.getsockname()[1]}"
    settings = {
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": address.replace("localhost", "127.0.0.1")},
    }
    bed.put(bed.shared / "registry.yml", json.dumps(settings))
    for host in ("laptop", "lab1"):
        trusted = f'[[registry]]\nlocation = "{address}"\ninsecure = true\n'
        bed.put(bed.home(host) / ".config/containers/registries.conf", trusted)
    serve = bed.on("jump", "bob", "docker-registry", "serve", bed.shared / "registry.yml")
    registry = subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    alice.call("podman", "load", "--input", bed.image())
    push = ["podman", "push", "localhost/busybox", f"{address}/tools:1"]
    until(lambda: alice.call(*push, code=None).returncode == 0)

    def describe(tag):
        described = environment(bed, engine).replace(str(bed.image()), f"{address}/tools:{tag}")
        alice.describe(f"{described}jobs.a.command = 'test -e /inside'")

    describe(2)
    assert "pulling the image" in alice.labq("run", "--on", "lab", code=1).stderr
    describe(1)
    assert "Pulling the image" in alice.labq("run", "--on", "lab").stderr
    bed.control("stop", "jump")
    registry.wait()
    alice.labq("run", "--on", "lab", "-r", "2")


@on_slurm
@engines
def test_a_container_gets_the_nodes_disk_and_the_proxies(bed, engine):
    """Case S19. The disk is a stand-in: a folder that `activate` makes."""
    alice, proxy = bed.alice, "http://alice:hunter2@login:1"
    exports = f"export SLURM_TMPDIR=/var/tmp/job ALL_PROXY={proxy} no_proxy=login"
    bed.put(bed.home("login") / "site.sh", f"{exports}; mkdir -p $SLURM_TMPDIR")
    alice.cluster("activate = '. ~/site.sh'")
    command = "ls /inside; touch $SLURM_TMPDIR/made; echo $ALL_PROXY $no_proxy > seen"
    alice.describe(f"{environment(bed, engine)}jobs.a.command = '{command}'")
    alice.labq("run", "--on", "c")
    assert alice.saved("a.1.0", "seen") == f"{proxy} login\n"
    (record,) = (alice.root / "runs").rglob("run.json")
    assert "hunter2" not in record.read_text()
    bed.as_root(json.loads(record.read_text())["host"], "test", "-e", "/var/tmp/job/made")


@on_slurm
def test_a_shells_container_gets_its_gpu_by_uuid(bed):
    """Case S19. A stand-in in front of Podman takes the option, since the nodes have no GPU."""
    alice = bed.alice
    alice.cluster("activate = 'PATH=$HOME/bin:$PATH'")
    bed.wrap_slurm(
        podman="""for word; do shift; case $word in
            --device=*) echo "$word" > ~/device;; *) set -- "$@" "$word";;
        esac; done; real "$@" """
    )
    alice.describe(environment(bed, "podman"))
    job = alice.labq("shell", "--on", "c", "--", "sh", "-c", "echo $SLURM_JOB_ID").stdout
    (node,) = bed.slurm("squeue", "-h", "-t", "all", "-o", "%N", "-j", job.strip())
    with bed.gpus(node) as state:
        uuid = state["gpus"][0]["uuid"]
    assert (bed.home("login") / "device").read_text() == f"--device=nvidia.com/gpu={uuid}\n"
