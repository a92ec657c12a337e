"""Finds out whether a job leads to torch, by reading its command and code. It runs none of them.

What it cannot follow counts as leading there.
Argument: JSON with `python` (how this interpreter was started), and the job's `shell` commands,
`argv` lists and `modules`.
"""

from __future__ import annotations

import sys

# The folder of the code must not shadow the modules below.
sys.path = [entry for entry in sys.path if entry]

import ast  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import re  # noqa: E402
import shutil  # noqa: E402
import sysconfig  # noqa: E402
from importlib.util import find_spec  # noqa: E402
from typing import Iterator  # noqa: E402

MOST_FILES = 2000
MOST_BYTES = 1 << 20

WORD = re.compile(r"""#.*|[;&|()`\n]|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()`'"\\])+""", re.A)
PYTHON = re.compile(r"(python|pypy)[\d.]*$")
SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
# Some later word is a program.
WRAPPERS = re.compile(
    r"(if|then|elif|else|while|until|do|!|\{|export|env|exec|time|timeout|nice|ionice|nohup|setsid|stdbuf"
    r"|taskset|numactl|xargs|flock|command|srun|mpirun|mpiexec|xvfb-run|nsys)$"
)
# They start programs in an environment that is not this one.
DOORS = re.compile(
    r"((micro)?mamba|conda|poetry|pipenv|pixi|module|ml|apptainer|singularity|docker|podman)$"
)
# Wheels bring their own CUDA, so these change nothing.
HARMLESS_MODULE = re.compile(r"(load|add|cuda|cudnn|nccl|gcc)(/|$)", re.I)
# As programs or as modules, they run code that the job does not name.
RUNNERS = re.compile(
    r"(eval|make|just|parallel|find|snakemake|nextflow|dvc|wandb|mlflow|ray|pytest|jupyter.*"
    r"|ipython|papermill|pdb|cProfile|coverage|R|Rscript|julia|perl)$"
)
# Code with these may load anything.
DYNAMIC = re.compile(
    rb"\b(import_module|__import__|spec_from_file_location|runpy|subprocess|os\.system|os\.exec"
    rb"|sys\.path|hydra|keras)|(?<![\w.])exec\("
)
OTHER_GPU_LIBRARIES = {"jax", "tensorflow", "cupy", "numba", "pycuda", "mxnet", "paddle", "xgboost"}


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MOST_BYTES)
    except OSError:
        return b""


def plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


class Packages:
    """What is installed, by its metadata."""

    def __init__(self) -> None:
        self.folders: dict[str, str] = {}
        for site in filter(os.path.isdir, sys.path):
            for entry in os.listdir(site):
                if entry.endswith((".dist-info", ".egg-info")):
                    name = plain(os.path.splitext(entry)[0].partition("-")[0])
                    self.folders.setdefault(name, os.path.join(site, entry))

    def owner(self, module: str) -> str | None:
        if plain(module) in self.folders:
            return plain(module)
        listed = re.compile(b"^" + re.escape(module.encode()) + rb"(/|\.|$)", re.M)
        for name, folder in self.folders.items():
            if listed.search(read(folder + "/top_level.txt") or read(folder + "/RECORD")):
                return name
        return None

    def needs(self, name: str) -> Iterator[tuple[str, str]]:
        """Each requirement, with the extra that it belongs to."""
        folder = self.folders.get(name)
        if folder is not None:
            lines = re.findall(rb"^Requires-Dist: *(.*)", read(folder + "/METADATA"), re.M)
            for line in lines + read(folder + "/requires.txt").splitlines():
                found = re.match(r"([\w.-]+)(?:.*extra *== *.([\w-]+))?", line.decode("latin-1"))
                if found:
                    yield plain(found[1]), found[2] or ""

    def requires_torch(self, name: str) -> bool:
        seen, due = {name}, [name]
        while due:
            new = {needed for needed, extra in self.needs(due.pop()) if not extra} - seen
            seen |= new
            due.extend(new)
        return "torch" in seen

    def can_use_torch(self, name: str) -> bool:
        extras = [extra for needed, extra in self.needs(name) if needed == "torch"]
        return any(not re.match("test|dev|doc", extra) for extra in extras)


class Trace:
    def __init__(self, python: str) -> None:
        self.python = shutil.which(python) or python
        self.search_path = os.environ.get("PATH", "")
        self.roots = [os.getcwd()]
        self.root = os.getcwd()
        self.seen: set[str] = set()
        self.due: list[str] = []
        # Installed modules, each with a file that imports it.
        self.imported: dict[str, str] = {}
        self.doubts: list[str] = []
        self.others: list[str] = []
        self.door: str | None = None

    def is_mine(self, python: str | None) -> bool:
        """Two links to one binary are two environments, unless they are in one folder."""
        if python is None:
            return False
        python = os.path.abspath(python)
        places = {(os.path.dirname(p), os.path.realpath(p)) for p in (python, self.python)}
        if len(places) > 1 and python not in self.others:
            self.others.append(python)
        return len(places) == 1

    def find(self, program: str) -> str | None:
        return shutil.which(os.path.expanduser(os.path.expandvars(program)), path=self.search_path)

    def lose_track(self, word: str) -> None:
        if self.is_mine(self.find("python3") or self.find("python")):
            self.doubts.append(f"labq cannot tell what `{word}` runs")

    def script(self, text: str) -> None:
        words: list[str] = []
        for word in [*WORD.findall(text.replace("\\\n", " ")), ";"]:
            if word in ";&|()`\n":
                self.command(words)
                words = []
            elif not word.startswith("#"):
                words.append(re.sub(r"""'([^']*)'|"((?:\\.|[^"\\])*)\"""", r"\1\2", word))

    def command(self, words: list[str]) -> None:
        is_wrapped = False
        for position, word in enumerate(words):
            name, rest = os.path.basename(word), words[position + 1 :]
            if self.door is not None:
                return
            if re.match(r"\w+=", word):
                self.assign(*word.split("=", 1))
            elif WRAPPERS.match(name):
                is_wrapped = True
            elif self.program(word, name, rest) or not is_wrapped:
                break
        # Profilers and the like are too many to list.
        starts = [at for at, word in enumerate(words) if PYTHON.match(os.path.basename(word))]
        if starts and starts[0] > position and self.door is None:
            self.command(words[starts[0] :])

    def assign(self, name: str, value: str) -> None:
        if name in ("PATH", "PYTHONPATH"):
            known = value.replace("$PATH", self.search_path).replace("$PWD", os.getcwd())
            folders = [os.path.expanduser(os.path.expandvars(part)) for part in known.split(":")]
            if name == "PATH":
                self.search_path = ":".join(folders)
            else:
                self.roots.extend(map(os.path.abspath, folders))
            if any("$" in folder and "PYTHONPATH" not in folder for folder in folders):
                self.lose_track(f"{name}={value}")

    def program(self, word: str, name: str, rest: list[str]) -> bool:
        """Whether it is one."""
        if name == "cd" and rest and os.path.isdir(rest[0]):
            os.chdir(rest[0])
            self.roots.append(os.getcwd())
        elif word in (".", "source") and rest:
            self.source(os.path.expanduser(os.path.expandvars(rest[0])))
        elif name == "uv" and rest[:1] == ["run"] and os.path.isdir(".venv/bin"):
            self.source(".venv/bin/activate")
            is_script = any(later.endswith(".py") for later in rest[1:2])
            self.command(["python" if is_script else "env", *rest[1:]])
        elif name in ("module", "ml") and all(map(HARMLESS_MODULE.match, rest)):
            pass
        elif DOORS.match(name) or name == "uv":
            self.door = name
        elif PYTHON.match(name) and self.find(word):
            if self.is_mine(self.find(word)):
                self.python_arguments(word, rest)
        elif name in SHELLS:
            self.shell_arguments(word, rest)
        elif RUNNERS.match(name):
            self.lose_track(word)
        elif self.find(word):
            self.executable(self.find(word) or word, rest)
        else:
            if re.search(r"\$|\{\w|/", word):
                self.lose_track(word)
            return False
        return True

    def source(self, path: str) -> None:
        if path.endswith("bin/activate") and os.path.exists(path):
            self.search_path = os.path.abspath(os.path.dirname(path)) + ":" + self.search_path
        elif os.path.isfile(path):
            self.shell_file(path)
        else:
            self.door = "source"

    def shell_arguments(self, shell: str, words: list[str]) -> None:
        for option, word in zip(["", *words], words):
            if re.match(r"-[a-z]*c$", option):
                return self.script(word)
            if os.path.isfile(word):
                return self.shell_file(word)
        self.lose_track(shell)

    def shell_file(self, path: str) -> None:
        if self.is_new(path):
            self.script(read(path).decode("utf-8", "replace"))

    def executable(self, path: str, arguments: list[str]) -> None:
        content = read(path)
        first = content.partition(b"\n")[0].decode("utf-8", "replace")
        if first.startswith("#!"):
            self.command([*first[2:].split(), path, *arguments])
        elif not content.startswith(b"\x7fELF"):
            self.shell_file(path)

    def python_arguments(self, python: str, words: list[str]) -> None:
        # A launcher runs the scripts that it is given, and a configuration may be one.
        for script in (word for word in words if word.endswith(".py") and os.path.isfile(word)):
            self.add_script(script)
        for option, word in zip(["", *words], words):
            if option == "-c":
                return self.code(word.encode("utf-8", "replace"), "the command", os.getcwd())
            if option == "-m":
                if RUNNERS.match(word):
                    self.doubts.append(f"labq cannot tell what `{word}` runs")
                return self.module(word + ".__main__", "the command", self.roots)
            if not word.startswith("-") and option not in ("-W", "-X"):
                if not os.path.isfile(word):
                    break
                return self.add_script(word)
        self.doubts.append(f"labq cannot tell what `{python}` runs")

    def add_script(self, path: str) -> None:
        self.roots.append(os.path.dirname(os.path.realpath(path)))
        self.due.append(os.path.abspath(path))

    def is_new(self, path: str) -> bool:
        path = os.path.realpath(path)
        if len(self.seen) >= MOST_FILES:
            self.doubts.append("the job has more code than labq reads")
        is_new = path not in self.seen and len(self.seen) < MOST_FILES
        self.seen.add(path)
        return is_new

    def code(self, text: bytes, where: str, folder: str) -> None:
        dynamic = DYNAMIC.search(text)
        if dynamic:
            self.doubts.append(f"{where} could load torch through `{dynamic[0].decode()}`")
        try:
            tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return self.doubts.append(f"labq cannot read {where}")
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.module(alias.name, where, self.roots)
            elif isinstance(node, ast.ImportFrom):
                roots = [os.path.join(folder, *[".."] * (node.level - 1))]
                for alias in node.names:
                    name = ".".join(filter(None, [node.module, alias.name]))
                    self.module(name, where, roots if node.level else self.roots)

    def module(self, name: str, where: str, roots: list[str]) -> None:
        parts = name.split(".")
        found = [
            path
            for root in roots
            for end in range(1, len(parts) + 1)
            for tail in (".py", "/__init__.py")
            for path in [os.path.normpath(os.path.join(root, *parts[:end]) + tail)]
            if os.path.isfile(path)
        ]
        self.due.extend(found)
        if found or roots is not self.roots:
            return
        place = place_of(parts[0])
        if place is None or re.search("(site|dist)-packages", place) or parts[0] == "torch":
            self.imported.setdefault(parts[0], where)
        elif not place.startswith(sysconfig.get_path("stdlib")):
            # On PYTHONPATH, or installed with -e.
            self.module(name, where, [os.path.dirname(place)])

    def follow_imports(self) -> None:
        while self.due:
            path = self.due.pop()
            if self.is_new(path):
                where = os.path.relpath(path, self.root) if path.startswith(self.root) else path
                self.code(read(path), where, os.path.dirname(path))

    def evidence(self) -> tuple[str | None, bool]:
        """Why it counts as using torch, and whether it surely loads it."""
        if "torch" in self.imported:
            return self.imported["torch"] + " imports torch", True
        if place_of("torch") is None:
            return None, False
        packages = Packages()
        for module, where in self.imported.items():
            owner = packages.owner(module) if place_of(module) else None
            if owner and packages.requires_torch(owner):
                return f"{where} imports {module}, which builds on torch", True
            if owner and packages.can_use_torch(owner):
                self.doubts.insert(0, f"{where} imports {module}, which can use torch")
        return next(iter(self.doubts), None), False


def place_of(module: str) -> str | None:
    """The folder or the file of a top-level module, which is not imported for this."""
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    folders = list(spec.submodule_search_locations or [])
    return folders[0] if folders else spec.origin if spec.has_location else None


def main() -> None:
    job = json.loads(sys.argv[1])
    trace = Trace(job["python"])
    for text in job["shell"]:
        trace.script(text)
    for words in job["argv"]:
        trace.command(words)
    for module in job["modules"]:
        trace.module(module, "the job", trace.roots)
    trace.follow_imports()
    evidence, is_loaded = trace.evidence()
    is_sure = is_loaded and not OTHER_GPU_LIBRARIES & set(trace.imported)
    answer = {
        "evidence": evidence,
        "is_sure": is_sure,
        "is_sole": is_sure and "torch" in trace.imported,
        "is_installed": os.path.isfile(f"{place_of('torch')}/__init__.py"),
        "others": trace.others,
        "door": trace.door,
    }
    print("\nlabq-answer", json.dumps(answer))


if __name__ == "__main__":
    main()
