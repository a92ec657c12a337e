"""Imports libraries once, and then forks a process for each run that its supervisor orders.

Usage: python -c THIS SETTINGS, with a socket as standard input. Messages are lines of JSON. The
first says why it cannot serve, or is null. Each order is answered by the run itself, with its pid.
"""

import sys

# What `-c` has put there must not shadow the imports below.
HAS_OWN_FOLDER = sys.path[:1] == [""]
del sys.path[: int(HAS_OWN_FOLDER)]
AT_START = set(sys.modules)

# ruff: noqa: E402
import array
import atexit
import builtins
import contextlib
import ctypes
import gc
import importlib.machinery
import io
import json
import os
import random
import runpy
import signal
import socket
import threading
import types
import warnings
from typing import Any, Callable, Dict, Iterator, List, NoReturn, Optional, Set, Tuple

Order = Dict[str, Any]

CUDA_NOT_INITIALIZED = 3
MOST_LEASES = 253
# People choose small seeds, and the system draws large ones.
LARGEST_CHOSEN_SEED = 1 << 32
# It is started anew in a forked process.
HARMLESS_THREADS = {"jemalloc_bg_thd"}
# What `open` returns. Destroying one only flushes and closes it.
PLAIN_FILES = {io.TextIOWrapper, io.BufferedWriter, io.BufferedReader, io.BufferedRandom, io.FileIO}


def open_files() -> Dict[int, str]:
    found = {}
    for number in os.listdir("/proc/self/fd"):
        # The listing's own is closed by now.
        with contextlib.suppress(OSError):
            found[int(number)] = os.readlink("/proc/self/fd/" + number)
    return found


def fork() -> int:
    with warnings.catch_warnings():
        # Python counts the threads that OpenBLAS is about to stop.
        warnings.simplefilter("ignore")
        return os.fork()


def has_cuda_started() -> bool:
    torch_cuda = sys.modules.get("torch.cuda")
    if torch_cuda is not None and torch_cuda.is_initialized():
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != CUDA_NOT_INITIALIZED)


def has_threads() -> bool:
    """Asked after a fork, since a library that can bear one stops its threads for it."""
    child = fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm") as file:
            if int(thread) != os.getpid() and file.read().strip() not in HARMLESS_THREADS:
                return True
    return False


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


class Imports:
    """Does the imports, and notes what in them a fork has to make up for."""

    def __init__(self, names: List[str]) -> None:
        self.read_variables: Set[str] = set()
        self.is_seeded: Dict[random.Random, bool] = {}
        modules, files = set(sys.modules), open_files()
        with self.watching_variables(), self.watching_seeds():
            for name in names:
                __import__(name)
        self.modules = {name: sys.modules[name] for name in set(sys.modules) - modules}
        self.files = [path for number, path in open_files().items() if number not in files]

    @contextlib.contextmanager
    def watching_variables(self) -> Iterator[None]:
        usual: Any = type(os.environ)

        def get(environ: Any, name: str) -> Any:
            self.read_variables.add(os.fsdecode(name))
            return usual.__getitem__(environ, name)

        os.environ.__class__ = type(usual.__name__, (usual,), {"__getitem__": get})
        yield
        os.environ.__class__ = usual

    @contextlib.contextmanager
    def watching_seeds(self) -> Iterator[None]:
        module: Any = random
        usual = module.Random.seed

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self.is_seeded[generator] = a is not None
            usual(generator, a, version)

        module.Random.seed = seed
        module.seed = module._inst.seed
        yield
        module.Random.seed = usual
        module.seed = module._inst.seed

    def obstacle(self, per_run: List[str], work: str) -> Optional[str]:
        """Why forked runs would not be like fresh ones. It completes "… because"."""
        if has_cuda_started() or any(path.startswith("/dev/nvidia") for path in self.files):
            return "the imports start CUDA, which does not survive a fork"
        for name in sorted(self.read_variables.intersection(per_run)):
            return f"the imports read {name}, which differs between runs"
        project = os.path.join(os.path.realpath(work), "")
        for name, module in sorted(self.modules.items()):
            path = getattr(module, "__dict__", {}).get("__file__")
            is_loose = isinstance(path, str) and os.path.isabs(path) and "-packages/" not in path
            is_library = str(path).startswith(os.path.join(sys.base_prefix, "lib", ""))
            if is_loose and not is_library and os.path.realpath(str(path)).startswith(project):
                return f"`{name}` is the project's own code; name only libraries"
        for path in sorted(set(self.files) - {"/dev/null", "/dev/urandom"}):
            return f"the imports keep {path} open, which runs would share"
        if has_children():
            return "the imports start a process, which runs would share"
        if has_threads():
            return "the imports start a thread, which does not survive a fork"
        return None

    def reseeding(self) -> List[Callable[[], object]]:
        """What gives a forked run's generators the state that importing would give them."""
        steps: List[Callable[[], object]] = [
            restoring(generator) if is_seeded else generator.seed
            for generator, is_seeded in self.is_seeded.items()
        ]
        numpy_random = sys.modules.get("numpy.random")
        if numpy_random is not None and hasattr(numpy_random, "BitGenerator"):
            kinds = set(numpy_random.BitGenerator.__subclasses__())
            steps += [renewing(found) for found in gc.get_objects() if type(found) in kinds]
        elif numpy_random is not None:
            steps.append(numpy_random.seed)
        torch = sys.modules.get("torch")
        if torch is not None and torch.default_generator.initial_seed() > LARGEST_CHOSEN_SEED:
            steps.append(torch.default_generator.seed)
        return steps


def restoring(generator: random.Random) -> Callable[[], None]:
    state = generator.getstate()
    return lambda: generator.setstate(state)


def renewing(bits: Any) -> Callable[[], None]:
    entropy = getattr(bits._seed_seq, "entropy", None)

    def renew() -> None:
        if isinstance(entropy, int) and entropy > LARGEST_CHOSEN_SEED**3:
            bits.__init__()

    return renew


def first_folder(order: Order) -> str:
    """What a fresh interpreter has first in `sys.path`."""
    if order["kind"] == "script":
        return os.path.dirname(os.path.realpath(str(order["main"])))
    return os.getcwd() if order["kind"] == "module" else ""


def shadowing(folder: str) -> Optional[str]:
    """An obstacle, if the program would get a module of its own where this script has another."""
    for entry in sorted(os.listdir(folder or ".")):
        name = entry[:-3] if entry.endswith(".py") else entry
        is_module = name != entry or os.path.isfile(os.path.join(folder, name, "__init__.py"))
        if is_module and name in sys.modules and name not in AT_START:
            return f"the project's `{name}` has the name of one of Python's modules"
    return None


def tell(channel: socket.socket, message: object) -> None:
    channel.sendall(json.dumps(message).encode() + b"\n")


def receive(channel: socket.socket) -> Tuple[Order, List[int]]:
    """An order, and the descriptors of its log and then of its GPU leases."""
    line, leases = b"", array.array("i")
    while not line.endswith(b"\n"):
        piece, extras, _, _ = channel.recvmsg(1 << 16, socket.CMSG_SPACE(4 * MOST_LEASES))
        if not piece:
            os._exit(0)
        line += piece
        for _, _, numbers in extras:
            leases.frombytes(numbers)
    return json.loads(line), list(leases)


def serve(channel: socket.socket) -> Order:
    """Returns only in a run. That is forked twice, so that the supervisor becomes its parent."""
    while True:
        order, files = receive(channel)
        is_adopted, adoption = os.pipe()
        middle = fork()
        if middle == 0:
            try:
                is_run = fork() == 0
            except OSError:
                is_run = False
                tell(channel, None)
            if not is_run:
                os._exit(0)
            os.close(adoption)
            os.read(is_adopted, 1)
            os.close(is_adopted)
            os.setpgid(0, 0)
            tell(channel, os.getpid())
            channel.close()
            redirect(files[0], 1, 2)
            return order
        for file in files:
            os.close(file)
        os.waitpid(middle, 0)
        os.close(is_adopted)
        os.close(adoption)


def redirect(file: int, *numbers: int) -> None:
    for number in numbers:
        os.dup2(file, number)
    os.close(file)


def move_in(order: Order) -> None:
    os.chdir(order["cwd"])
    os.environ.update(order["env"])
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))
    name = {"module": "-m", "code": "-c"}.get(order["kind"]) or order["main"]
    sys.argv[:] = [name, *order["arguments"]]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[:] = order["argv"]


def run_main(order: Order) -> None:
    main: Any = types.ModuleType("__main__")
    main.__builtins__, main.__annotations__ = builtins, {}
    main.__loader__ = importlib.machinery.BuiltinImporter
    # multiprocessing gives it a second name as it is imported.
    for name in {"__main__", "__mp_main__"}.intersection(sys.modules):
        sys.modules[name] = main
    if order["kind"] == "module":
        # As the interpreter itself does for -m.
        runpy._run_module_as_main(order["main"])  # type: ignore[attr-defined]
    elif order["kind"] == "code":
        exec(compile(order["main"], "<string>", "exec", dont_inherit=True), vars(main))
    else:
        path = os.path.join(os.getcwd() if sys.version_info >= (3, 9) else "", order["main"])
        main.__file__, main.__cached__ = path, None
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        with open(path, "rb") as file:
            source = file.read()
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def report(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)


def exit_code(order: Order) -> int:
    try:
        run_main(order)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        report(error)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def flush_plain_files(files: Dict[int, str]) -> bool:
    """Flushes what the run has left open. False if more is left that acts when it is destroyed."""
    made = gc.get_objects()
    kinds = {kind for kind in set(map(type, made)) if hasattr(kind, "__del__")}
    others = open_files()
    with contextlib.suppress(Exception):
        for found in made:
            if type(found) not in kinds or (isinstance(found, io.IOBase) and found.closed):
                continue
            if type(found) not in PLAIN_FILES:
                return False
            found.flush()
            if found.fileno() not in files:
                others.pop(found.fileno(), None)
        return others == files
    return False


def finish(code: int, files: Dict[int, str], leave: Callable[[int], None]) -> NoReturn:
    """Taking the libraries apart costs more than the fork, and is left out where nothing shows."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if flush_plain_files(files):
        with contextlib.suppress(Exception):
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                stream.flush()  # type: ignore[union-attr]
            leave(code & 0xFF)
    sys.exit(code)


def main() -> None:
    settings = json.loads(sys.argv.pop())
    channel = socket.socket(fileno=os.dup(0))
    redirect(os.open(os.devnull, os.O_RDONLY), 0)
    obstacle = None
    try:
        if HAS_OWN_FOLDER:
            obstacle = shadowing(first_folder(settings))
            sys.path.insert(0, first_folder(settings))
        imports = Imports(settings["modules"])
        obstacle = obstacle or imports.obstacle(settings["per_run"], settings["work"])
        reseeding = imports.reseeding()
    except BaseException as error:
        obstacle = f"the imports end in {type(error).__name__}: {error}"
    # The C library's, which runs the exit handlers of native code and flushes its files.
    leave = ctypes.PyDLL(None).exit
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.PyDLL(None).fflush(None)
    redirect(os.open(os.devnull, os.O_WRONLY), 1, 2)
    tell(channel, obstacle)
    if obstacle is not None:
        os._exit(0)

    watched = imports.read_variables.union(settings["threads"])
    given = {name: os.environ.get(name) for name in watched}
    # It would look like a run that can be warned with this signal.
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.path_importer_cache.pop(first_folder(settings) or os.getcwd(), None)
    gc.collect()
    gc.freeze()

    order = serve(channel)
    move_in(order)
    signal.signal(signal.SIGINT, on_interrupt)
    for step in reseeding:
        step()
    files = open_files()
    code = exit_code(order)
    for name in sorted(name for name in watched if os.environ.get(name) != given[name]):
        note = f"labq: the run set {name}, too late for what was preloaded; set it in the job's env"
        with contextlib.suppress(OSError):
            os.write(2, note.encode() + b"\n")
    finish(code, files, leave)


# A run replaces this module, which must outlive that.
ITSELF = sys.modules[__name__]
main()
