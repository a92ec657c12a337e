"""A run that installs packages changes no environment of the user's, and saves none."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from test_code import queue_behind_a_gate
from test_environments import make_wheel

SHOW = "import pkg, tiny; print(pkg.WORD, tiny.VERSION)"

# A build backend that needs no download.
BACKEND = """
    import os, zipfile

    def build_editable(folder, *_, **__):
        name, about = "pkg-1-py3-none-any.whl", "pkg-1.dist-info"
        with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
            wheel.writestr("pkg.pth", os.path.abspath("src"))
            fields = "Metadata-Version: 2.1\\nName: pkg\\nVersion: 1\\nRequires-Dist: tiny\\n"
            wheel.writestr(f"{about}/METADATA", fields)
            wheel.writestr(f"{about}/entry_points.txt", "[console_scripts]\\nshow = pkg:show\\n")
            fields = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
            wheel.writestr(f"{about}/WHEEL", fields)
            wheel.writestr(f"{about}/RECORD", "")
        return name
"""


@pytest.fixture
def package(lab):
    """A project that is a package, and needs `tiny`."""
    wheels = str(make_wheel(lab.folder / "wheels", "1.0"))
    lab.env |= {"UV_FIND_LINKS": wheels, "UV_PYTHON_DOWNLOADS": "never"}
    lab.env |= {"PIP_FIND_LINKS": wheels, "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    lab.write("backend.py", BACKEND)
    lab.write("src/pkg/__init__.py", "WORD = 'submitted'\ndef show(): print(WORD)")
    lab.write("show.py", SHOW)
    lab.write(
        "pyproject.toml",
        """
        build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
        [project]
        name = "pkg"
        version = "1"
        dependencies = ["tiny"]
        [tool.uv]
        no-index = true
        """,
    )
    return lab


def contents(folder):
    files = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path: path.is_file() and not path.is_symlink() and path.read_bytes() for path in files}


def saved_names(lab):
    return {path.name for saves in lab.root.glob("runs/*/*/*/saves") for path in saves.iterdir()}


@pytest.mark.parametrize(
    "command",
    [
        "uv run python show.py",
        "sh outer.sh",
        "uv sync -q && . .venv/bin/activate && python show.py",
        "python hidden.py",
    ],
)
def test_uv_leaves_the_projects_environment_as_it_was(package, command):
    lab = package
    lab.write("outer.sh", "sh scripts/inner.sh")
    lab.write("scripts/inner.sh", "uv run python show.py")
    lab.write("hidden.py", "import helper")
    if "hidden" in command:
        both = "uv pip uninstall -q tiny; uv run python show.py"
        lab.write("helper.py", f"import os; os.system('{both}')")
    lab.call("uv", "sync")
    before = contents(lab.root / ".venv")
    queue_behind_a_gate(lab, command)
    lab.write("src/pkg/__init__.py", "WORD = 'edited'")
    lab.open_gate()
    lab.labq("wait")
    assert lab.labq("logs", "a").stdout.endswith("submitted 1.0\n")
    assert contents(lab.root / ".venv") == before and saved_names(lab) == set()


def test_uv_sees_what_was_installed_by_hand_and_each_run_starts_from_that(package):
    lab = package
    lab.call("uv", "sync")
    # Longer, since Python tells its bytecode from the source only by the size and the second.
    make_wheel(lab.folder / "wheels", "2.0.1")
    (site,) = lab.root.glob(".venv/lib/*/site-packages")
    (site / "by_hand.py").touch()
    job = "uv run -q python -c 'import by_hand' && .venv/bin/show && .venv/bin/python show.py"
    job += " && uv pip install -q tiny==2.0.1 && .venv/bin/python show.py"
    before = contents(lab.root / ".venv")
    lab.labq("run", "--name", "a", "-r", "2", "-j", "1", "--", job)
    assert lab.labq("logs", "a.1.1").stdout == "submitted\nsubmitted 1.0\nsubmitted 2.0.1\n"
    assert contents(lab.root / ".venv") == before


@pytest.mark.parametrize("resumes", ["false", "true"])
def test_an_environment_that_a_run_makes_is_not_saved_but_its_other_files_are(package, resumes):
    lab = package
    job = "uv run python show.py > shown && uv venv -q tools/env && echo kept > tools/env/notes"
    lab.describe(f"[jobs.a]\ncommand = '{job}'\nresume = {resumes}")
    lab.labq("run", "-r", "2", "-j", "1")
    saves = Path(lab.runs()["a.1.1"]["dir"], "saves")
    files = {str(path.relative_to(saves)) for path in saves.rglob("*") if not path.is_dir()}
    assert files == {"shown", "tools/env/notes", "uv.lock"}
    assert lab.saved("a.1.1", "shown") == "submitted 1.0\n"


def test_uv_in_a_setup_or_a_replay_leaves_the_projects_environment_as_it_was(package):
    lab = package
    lab.describe("[jobs.a]\nsetup = 'uv run python show.py'\ncommand = 'uv run python show.py'")
    lab.call("uv", "sync")
    before = contents(lab.root / ".venv")
    lab.labq("run")
    assert lab.labq("replay", "a", "--into", lab.folder / "again").stdout == "submitted 1.0\n"
    assert contents(lab.root / ".venv") == before


@pytest.mark.parametrize("how", ["activated", "named in full", "conda"])
def test_pip_leaves_the_users_environment_as_it_was(package, old_python, how):
    lab, environment, folder = package, package.folder / "environment", ""
    if how == "conda":
        original = Path(old_python).resolve().parent.parent
        subprocess.run(["cp", "-a", original, environment], check=True)
        lab.env["CONDA_PREFIX"] = str(environment)
    else:
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    lab.call(environment / "bin/python", "-m", "pip", "install", "-q", "-e", ".")
    if how == "named in full":
        folder = f"{environment}/bin/"
    else:
        lab.env["PATH"] = f"{environment}/bin:{lab.env['PATH']}"
    before = contents(environment)
    make_wheel(lab.folder / "wheels", "2.0")
    job = f"{folder}pip install -q -e . tiny==2.0 && {folder}python show.py && {folder}show"
    lab.labq("run", "--name", "a", "--", job)
    assert lab.labq("logs", "a").stdout.endswith("submitted 2.0\nsubmitted\n")
    assert contents(environment) == before and saved_names(lab) == set()


def test_a_later_job_of_the_same_submission_is_sealed_too(package):
    lab = package
    lab.describe("""
        jobs.first.command = "true"
        jobs.second = { command = "uv pip uninstall tiny", after = "first" }
    """)
    lab.call("uv", "sync")
    before = contents(lab.root / ".venv")
    lab.labq("run", "-j", "1")
    assert contents(lab.root / ".venv") == before


def test_the_record_has_the_packages_of_the_python_that_a_tool_starts(package):
    package.labq("run", "--name", "a", "--", "uv", "run", "-q", "python", "show.py")
    record = Path(package.runs()["a.1.0"]["dir"], "run.json").read_text()
    assert '"tiny==1.0"' in record and '"pytest==' not in record
