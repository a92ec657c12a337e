"""What users stored with a release opens, whole, in every later one."""

from harness import CHECKOUT


def test_a_project_in_format_1_opens_and_goes_on(lab):
    lab.call("tar", "xzf", CHECKOUT / "tests/data/format-1.tar.gz", "--no-same-owner", "-C", "..")
    runs = lab.runs()
    assert {name: (run["state"], run["host"], run["stale"]) for name, run in runs.items()} == {
        "first.1.0": ("done", "lab1", None),
        "here.1.0": ("done", "laptop", None),
        "here.3.0": ("failed", "laptop", None),
        "there.1.0": ("done", "lab1", None),
    }
    assert runs["here.1.0"]["params"] == {"shape": [8, 4.5], "x": 1}
    assert lab.saved("there.1.0", "said") == "far\n"

    lab.labq("restore")
    assert lab.saved("here.2.0", "said") == "x=2\n"
    assert [run["id"] for run in lab.json("run", "--dry-run", "here")["start"]] == ["here.3.0"]
    lab.labq("replay", "here.1.0", "--into", lab.folder / "again")
    assert (lab.folder / "again/code/project/said").read_text() == "x=1\n"
    lab.labq("run", "here", "-p", "x=1", "-r", "2")
    assert lab.states("here.1") == ["done", "done"]
