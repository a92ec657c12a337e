"""Forked runs against fresh interpreters. CUDA's driver and nvidia-smi are stand-ins."""

import json
import subprocess
from pathlib import Path

import pytest
from bed import on_slurm
from harness import is_alive, kill, until

FALLBACK = "fresh interpreter"
NOTES_IMPORT = "import os\nwith open(os.environ['MARKS'] + '/imports', 'a') as f: f.write('x\\n')\n"


def library(lab, source="", name="library"):
    folder = lab.folder / "libraries"
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(NOTES_IMPORT + source)
    lab.env["PYTHONPATH"] = str(folder)
    return folder


def logs(lab, *names):
    return [Path(run["dir"], "output.log").read_text() for run in lab.runs(*names).values()]


def sweep(lab, *command, reps=3, preload="library", options=(), code=0, name="forked"):
    flags = ["--name", name, "-j1", "-r", str(reps), *options]
    flags += ["--preload", preload] if preload else []
    return lab.labq("run", *flags, "--", *command, code=code).stderr


def test_each_run_has_its_own_random_state_and_fixed_seeds_stay(lab):
    library(
        lab,
        "import random, numpy\nfree, fixed = random.Random(), random.Random(1)\n"
        "loose, tied = numpy.random.default_rng(), numpy.random.default_rng(1)\n",
    )
    draws = "random, numpy.random, free, loose, fixed, tied"
    lab.write("draw.py", f"from library import *\nprint(*[g.random() for g in ({draws})])")
    assert FALLBACK not in sweep(lab, "python", "draw.py", reps=4, preload="library,pandas")
    assert len(lab.marked("imports")) == 1
    sweep(lab, "python", "draw.py", reps=1, preload=None, name="fresh")
    columns = zip(*map(str.split, logs(lab)), strict=True)
    assert [len(set(column)) for column in columns] == [5, 5, 5, 5, 1, 1]


def test_global_seeds_that_a_library_sets_stay(lab):
    library(lab, "import random, numpy\nrandom.seed(3)\nnumpy.random.seed(3)\n")
    code = "from library import *; print(random.random(), numpy.random.random())"
    assert FALLBACK not in sweep(lab, "python", "-c", code)
    sweep(lab, "python", "-c", code, reps=1, preload=None, name="fresh")
    assert len(set(logs(lab))) == 1


PROGRAMS = {
    "surroundings": """
        import os, signal, sys
        here = lambda text: str(text).replace(os.getcwd(), "")
        print(here(sys.argv), here(sys.path), __name__, here(__file__), sorted(globals()))
        print(os.environ["LABQ_RUN"][-3:], os.environ["OMP_NUM_THREADS"], os.sched_getaffinity(0))
        print(sorted(os.environ), sys.stdin.read(), os.getpgrp() == os.getpid(), sys.flags)
        files = {os.path.realpath(f"/dev/fd/{n}") for n in range(3, 99)} - {"/dev/urandom"}
        print([file for file in files if os.path.exists(file) or "[" in file])
        print([signal.getsignal(n) for n in range(1, 32)])
    """,
    "exit_handlers": """
        import atexit, threading
        atexit.register(print, "handler")
        main = threading.main_thread()
        threading.Thread(target=lambda: (main.join(), print("thread"))).start()
    """,
    "open_files": """
        import ctypes, gzip
        plain, packed = open("plain", "w"), gzip.GzipFile("packed", "w", mtime=0)
        plain.write("text"), packed.write(b"text")
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b"text", ctypes.c_void_p(libc.fopen(b"native", b"w")))
    """,
    "plain_files": """
        import sys
        text, raw, source = open("text", "w"), open("raw", "wb"), open(__file__)
        text.write("text"), raw.write(b"raw")
        sys.stdout = open("printed", "w")
        print("printed")
    """,
    "destructor": """
        class Noisy:
            def __del__(self, print=print): print("destroyed")
        kept = Noisy()
    """,
    "traceback": "def inner(): raise KeyError('x')\ninner()",
    "syntax_error": "def",
    "exit_code": "import sys; sys.exit(7)",
    "exit_text": "import sys; sys.exit('enough')",
    "crash": "import os; os.abort()",
    "pools": """
        import multiprocessing
        class Doubled(int): pass
        def double(n): return Doubled(2 * n)
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(double, [1, 2]))
    """,
}


def assert_same_as_fresh(lab, *command):
    library(lab, "import multiprocessing")
    words = [*command, "a b", "-c"]
    sweep(lab, *words, reps=2, code=None)
    assert len(lab.marked("imports")) == 1
    sweep(lab, *words, reps=2, preload=None, name="fresh", code=None)

    def outcome(run):
        folder = Path(run["dir"])
        work = json.loads((folder / "run.json").read_text())["work"]
        saved = {path.name: path.read_bytes() for path in (folder / "saves").iterdir()}
        return run["exit_code"], (folder / "output.log").read_text().replace(work, ""), saved

    forked, fresh = ([outcome(r) for r in lab.runs(job).values()] for job in ("forked", "fresh"))
    assert forked == fresh and any(fresh[0])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_forked_run_does_what_a_fresh_one_does(lab, name):
    lab.write("code/program.py", PROGRAMS[name])
    assert_same_as_fresh(lab, "python", "code/program.py")


def test_so_does_a_module(lab):
    lab.write("program.py", PROGRAMS["surroundings"])
    assert_same_as_fresh(lab, "python", "-O", "-m", "program")


def test_so_does_the_oldest_python(lab, old_python):
    lab.write("program.py", PROGRAMS["surroundings"] + PROGRAMS["exit_handlers"])
    assert_same_as_fresh(lab, old_python, "program.py")


def test_a_python_job_returns_its_series(lab):
    lab.write(
        "job.py",
        "import pandas\ndef main(p): return pandas.Series([p['x'], 2 * p['x']], name='y')",
    )
    lab.describe("[jobs.a]\npython = 'job:main'\ngrid.x = [1, 2, 3]\npreload = 'pandas'")
    assert FALLBACK not in lab.labq("run").stderr
    assert sorted(row["mean"] for row in lab.json("results")["rows"]) == [2, 4, 6]


@pytest.mark.parametrize(
    "source, reason",
    [
        ("import absent", "No module named 'absent'"),
        ("os._exit(3)", "ended during the imports"),
        ("seed = os.environ.get('LABQ_SEED')", "read LABQ_SEED"),
        ("import mine", "`mine` is the project's own code"),
        ("kept = open('/etc/passwd')", "keep /etc/passwd open"),
        ("import subprocess; subprocess.Popen(['sleep', '600'])", "start a process"),
        ("import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()", "a thread"),
    ],
)
def test_imports_that_cannot_be_shared_fall_back_and_say_so(lab, source, reason):
    library(lab, source)
    lab.write("mine.py", "")
    said = sweep(lab, "python", "-c", "print('ran')")
    assert FALLBACK in said and reason in said and len(lab.marked("imports")) == 1
    assert all(reason in log and log.endswith("\nran\n") for log in logs(lab))


@pytest.mark.parametrize("starts", [False, True])
def test_nothing_is_forked_once_cuda_has_started(lab, starts):
    driver = lab.folder / "libcuda.so.1"
    source = """static int state = 3; int cuInit(int flags) { return state = 0; }
        int cuDeviceGetCount(int *count) { return state; }"""
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", driver]
    subprocess.run(build, input=source, text=True, check=True)
    library(lab, f"import ctypes\ncuda = ctypes.CDLL('{driver}')\n{starts} and cuda.cuInit(0)")
    assert ("the imports start CUDA" in sweep(lab, "python", "-c", "pass")) == starts


def test_a_shell_and_variables_that_vary_fall_back_and_say_so(lab):
    library(lab, "level = os.environ['LEVEL']")
    lab.describe("""
        jobs.shell = { command = "python -V > said", preload = "library" }
        [jobs.vary]
        command = ["python", "-c", "import library; print(library.level)"]
        env.vars.LEVEL = "{rep}"
        reps = 5
        preload = "library"
    """)
    said = lab.labq("run", "-j1").stderr
    assert "needs a shell" in said and "LEVEL differs between its runs" in said
    assert [log.split()[-1] for log in logs(lab, "vary")] == list("01234")
    assert "not the name of a Python module" in lab.labq("run", "--preload=a-b", code=2).stderr


def test_a_module_that_shadows_pythons_and_resuming_fall_back_and_say_so(lab):
    library(lab)
    assert "it resumes" in sweep(
        lab, "python", "-c", "pass", reps=1, options=["--resume"], name="a"
    )
    lab.write("signal.py", "filtered = 1")
    assert "`signal` has the name" in sweep(lab, "python", "-c", "from signal import filtered")


def test_a_variable_that_comes_too_late_is_named(lab):
    library(lab, "os.environ.get('MODE'), os.get_exec_path(os.environ)")
    code = "import os; os.environ.update(OMP_NUM_THREADS='77', MODE='a', UNREAD='b')"
    sweep(lab, "python", "-c", code, reps=1)
    assert [line.split()[4] for line in logs(lab)[0].splitlines()] == ["MODE,", "OMP_NUM_THREADS,"]


WAITS = """
    import os, subprocess, time
    marks = os.environ["MARKS"]
    helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(marks + "/started", "a") as file:
        print(os.environ["LABQ_RUN"], helper.pid, os.getppid(), file=file)
    while not os.path.exists(marks + "/gate"):
        time.sleep(0.02)
    helper.kill()
"""


def test_forked_runs_are_cancelled_and_lost_like_others(lab):
    library(lab)
    lab.write("waits.py", WAITS)
    sweep(lab, "python", "waits.py", options=["-d"])
    (first, helper, _), *_ = lab.started(1)
    lab.labq("cancel", first)
    _, (_, second_helper, supervisor) = lab.started(2)
    assert not is_alive(helper)
    kill(supervisor)
    lab.started(3)
    lab.open_gate()
    lab.labq("wait", code=1)
    assert lab.states() == ["cancelled", "lost", "done"] and not is_alive(second_helper)
    agent = lab.agent_pid()
    until(lambda: set(lab.processes()) <= {agent}, "the template to leave")


def test_what_outlasts_a_run_is_ended_before_the_next(lab):
    library(lab)
    code = "import subprocess; print(subprocess.Popen(['setsid', 'sleep', '600']).pid)"
    sweep(lab, "python", "-c", code, reps=1)
    assert not is_alive(int(logs(lab)[0].split()[0])) and "outlasted" in logs(lab)[0]


def test_imports_that_hang_obey_the_time_limit_and_cancel(lab):
    library(lab, "import time; time.sleep(600)")
    assert "time limit" in sweep(lab, "python", "-c", "", reps=1, options=["--time=1s"], code=1)
    before = len(lab.marked("imports"))
    sweep(lab, "python", "-c", "", reps=1, options=["-d"], name="other")
    until(lambda: len(lab.marked("imports")) > before)
    lab.labq("cancel", "other")
    assert lab.states("other") == ["cancelled"]


def test_a_forked_run_holds_its_own_card_and_the_template_none(bed):
    alice = bed.alice
    alice.target(["lab2"])
    alice.write(
        "card.py",
        """
        import os, sys
        sockets = [os.readlink(f"/proc/self/fd/{n}") for n in range(3, 30)
                   if os.path.exists(f"/proc/self/fd/{n}")]
        card = os.environ["MARKS"] + "/card" + os.environ["CUDA_VISIBLE_DEVICES"]
        os.mkdir(card)
        print("decimal" in sys.modules, os.getppid(), "socket" in "".join(sockets))
        os.rmdir(card)
        """,
    )
    options = ["--on", "lab", "--gpus", "1"]
    said = sweep(alice, "python3", "card.py", reps=1, preload="decimal", options=options, name="a")
    run = ["run", "--name", "b", "-r12", "--preload", "decimal", *options]
    assert FALLBACK not in said + alice.labq(*run, "--", "python3", "card.py").stderr
    lines = [path.read_text().split() for path in alice.root.glob("runs/b/*/*/output.log")]
    assert [(line[0], line[2]) for line in lines] == [("True", "True")] * 12
    assert len({line[1] for line in lines}) <= 2


@on_slurm
def test_runs_are_forked_under_slurm(bed):
    bed.alice.cluster()
    code = "import os, sys; print('decimal' in sys.modules, 'SLURM_JOB_ID' in os.environ)"
    run = ["run", "--on", "c", "-r3", "--time=1m", "--preload", "decimal"]
    bed.alice.labq(*run, "--", "python3", "-c", code)
    found = [path.read_text() for path in bed.alice.root.glob("runs/*/*/*/output.log")]
    assert found == ["True True\n"] * 3


def test_why_suggests_it_where_imports_take_most_of_the_time(lab):
    library(lab, "import time; time.sleep(1.5)")
    lab.write("helper.py", "import library")
    lab.write("slow.py", "import json\nfrom helper import library")
    lab.write("busy.py", "import json, time\ndef unused(): import library\ntime.sleep(1)")
    for name in ("slow", "busy"):
        lab.labq("run", "--name", name, "-r4", "--", "python", f"{name}.py")
    causes = lab.json("why", "slow")["causes"]
    assert causes and {cause["code"] for cause in causes} == {"slow-start"}
    assert "--preload library)" in causes[0]["advice"]
    assert lab.json("why", "busy")["causes"] == []
