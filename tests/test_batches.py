"""One run for each batch of files, and finding the bad ones among them."""

import json
import os
from pathlib import Path

import pytest
from bed import on_slurm
from harness import below, until

# Says nothing of which file crashed it.
SILENT = """
    echo >> "$MARKS/tries"
    out=$1; shift
    printf '%s\\0' "$@" > "$out/seen"
    if grep -q -- corrupt "$@"; then echo "Segmentation fault"; exit 139; fi
"""


def make_files(user, names, bad=(), folder="data/in"):
    for name in names:
        user.write(f"{folder}/{name}", "corrupt" if name in bad else "fine")


def describe(user, batch, extra=""):
    user.write("work.sh", SILENT)
    user.describe(f"""
        data.in.path = "data/in"
        [jobs.a]
        each = "{{data.in}}/**/*"
        batch = {batch}
        command = "sh work.sh {{out}} {{inputs}}"
        {extra}
    """)


def seen(user):
    """The names of the files in each done run's result."""
    done = [run for run in user.runs("a").values() if run["state"] == "done"]
    paths = [user.outside(Path(run["dir"])) / "saves/seen" for run in done]
    texts = [path.read_text() for path in paths if path.exists()]
    return [[os.path.basename(name) for name in text.split("\0")[:-1]] for text in texts]


def bad_names(user):
    return [os.path.basename(path) for path in user.json("status")["bad_inputs"]]


def test_three_bad_files_among_2500_take_few_extra_runs(lab):
    odd = ["-rf", "--help", "two words", "it's", 'say "hi"', "$(touch pwned)", "a\nb", "é*"]
    names = [*odd, *(f"{number:04}.bin" for number in range(2500 - len(odd)))]
    bad = ["0007.bin", "1300.bin", "two words"]
    make_files(lab, names, bad)
    describe(lab, 50)

    said = lab.labq("run", code=1).stderr
    assert bad_names(lab) == bad and lab.states() == ["done"] * 50
    assert all(name in said for name in bad) and said.count("| Segmentation fault") == 3
    assert 50 < len(lab.marked("tries")) <= 50 + 45
    assert sorted(name for batch in seen(lab) for name in batch) == sorted(set(names) - set(bad))
    assert {run["attempts"] for run in lab.runs().values()} == {1}
    assert not below(lab.folder, "pwned")


def test_a_crash_and_an_error_with_exit_0_are_both_named(lab):
    """Field case 27."""
    names = [f"{number:03}.pod5" for number in range(200)]
    make_files(lab, names, ["031.pod5"])
    lab.write("data/in/150.pod5", "damaged")
    lab.write(
        "call.sh",
        """
        for file in "$1"/*; do
            read -r text < "$file"
            case $text in
                corrupt) kill -SEGV $$ ;;
                damaged) echo "Failed to get read from $file" >&2 ;;
                *) echo "${file##*/}" ;;
            esac
        done
    """,
    )
    lab.describe("""
        [jobs.a]
        each = "data/in/*.pod5"
        batch = 40
        command = "sh call.sh {inputs_dir} > {out}/calls"
        fail_on = ["Failed to get read"]
    """)
    state = lambda: {p: (p.read_bytes(), p.stat()[6:10:2]) for p in lab.root.glob("data/in/*")}  # noqa: E731
    before = state()

    said = lab.labq("run", code=1).stderr
    assert "partial" in said and "| Failed to get read from" in said
    assert bad_names(lab) == ["031.pod5", "150.pod5"] and state() == before
    calls = [name for run in lab.runs() for name in lab.saved(run, "calls").split()]
    assert calls == [name for name in names if name not in bad_names(lab)] and len(calls) == 198
    assert [run["partial"] for run in lab.runs().values()] == [True, False, False, True, False]
    assert "partial, without data/in/031.pod5" in lab.labq("status").stdout
    lab.labq("wait", code=1)

    script = Path(lab.labq("replay", "a.2.0", "--prepare", "--into", "../again").stdout.strip())
    lab.call("sh", script)
    assert (script.parent / "saves/calls").read_text().split() == names[40:80]


def test_new_files_add_only_new_runs(lab):
    make_files(lab, "bdfhj", folder="inputs")
    lab.write("work.sh", SILENT)
    lab.describe("""
        [jobs.a]
        each = "inputs/*"
        batch = 2
        command = "sh work.sh {out} {inputs}"
    """)
    lab.labq("run")
    make_files(lab, "ace", folder="inputs")
    lab.labq("run")
    assert seen(lab) == [["b", "d"], ["f", "h"], ["j"], ["a", "c"], ["e"]]
    assert len(lab.marked("tries")) == 5
    assert not any(run["stale"] for run in lab.runs().values())


def test_a_broken_command_stops_early_and_blames_no_file(lab):
    make_files(lab, [f"{number:03}" for number in range(500)])
    describe(lab, 50)
    lab.write("work.sh", 'echo >> "$MARKS/tries"; echo "no such model"; exit 2')
    said = lab.labq("run", "-j", "1", code=1).stderr
    assert "the command is at fault, not the files" in said and "no such model" in said
    assert lab.states() == ["failed"] * 10 and not bad_names(lab)
    assert len(lab.marked("tries")) <= 6

    describe(lab, 250)
    lab.labq("run")
    assert list(map(len, seen(lab))) == [250, 250] and lab.states() == ["done"] * 2


def test_a_batch_of_only_bad_files_is_not_taken_for_a_broken_command(lab):
    make_files(lab, "abcdefgh", bad="ab")
    describe(lab, 2)
    lab.labq("run", code=1)
    assert bad_names(lab) == ["a", "b"] and seen(lab) == [["c", "d"], ["e", "f"], ["g", "h"]]


def test_one_passing_fault_blames_no_file(lab):
    make_files(lab, "abc")
    describe(lab, 1)
    lab.write("work.sh", 'mkdir "$MARKS/once" && exit 9\n' + SILENT)
    lab.labq("run")
    assert seen(lab) == [["a"], ["b"], ["c"]]


def test_what_a_command_has_made_of_inputs_that_it_moved_is_kept(lab):
    make_files(lab, "abc", bad="c")
    describe(lab, 3)
    lab.write("work.sh", "out=$1; shift; for f; do grep -q fine $f && mv $f $out || exit; done")
    assert "has moved or deleted a" in lab.labq("run", code=1).stderr
    assert lab.saved("a.1.0", "a") == lab.saved("a.1.0", "b") == "fine"


def test_fail_on_sees_a_program_that_empties_its_log(lab):
    make_files(lab, "abcd", bad="c")
    describe(lab, 4, "fail_on = 'corrupt'")
    lab.write("work.sh", 'shift; cat "$@" > /dev/stderr')
    lab.labq("run", code=1)
    assert bad_names(lab) == ["c"]


def test_results_outlast_their_inputs_and_are_stale_for_another_set(lab):
    make_files(lab, "ab")
    describe(lab, 1)
    lab.labq("run")
    (lab.root / "data/in/a").unlink()
    lab.labq("run", "--rerun", "all")
    assert seen(lab) == [["a"], ["b"]] and len(lab.marked("tries")) == 3
    description = lab.root / "labq.toml"
    description.write_text(description.read_text().replace("data.in", "data.other"))
    assert {run["stale"] for run in lab.runs().values()} == {"command"}


def test_accepting_a_partial_result_does_not_excuse_ones_own(lab):
    make_files(lab, "abcd", bad="c")
    second = """
        [jobs.b]
        after = ["a"]
        allow_partial = true
        each = "{data.in}/*"
        command = "sh work.sh {out} {inputs}"
        [jobs.c]
        after = ["b"]
        command = "true"
    """
    describe(lab, 4, second)
    lab.labq("run", code=1)
    assert lab.states("b") == ["done"] * 4 and lab.states("c") == ["blocked"]


MERGE = """
        [jobs.merge]
        after = ["a"]
        command = "cat {after.a}/*/seen | tr -cd '\\\\0' | wc -c > {out}/count"
"""


def test_a_later_job_needs_leave_to_go_on_without_bad_files(lab):
    make_files(lab, "abcdef", bad="c")
    describe(lab, 3, MERGE)
    lab.labq("run", code=1)
    assert lab.states("merge") == ["blocked"]
    assert "merge does not start" in lab.labq("run", "merge", "--detach", code=1).stderr

    describe(lab, 3, MERGE + "allow_partial = true")
    lab.labq("run", "merge")
    assert lab.saved("merge.1.0", "count") == "5\n"

    make_files(lab, "c")
    lab.labq("run", "a", "--rerun", "partial")
    assert not bad_names(lab) and seen(lab) == [["a", "b", "c"], ["d", "e", "f"]]
    assert lab.runs()["merge.1.0"]["stale"] == "inputs"


def test_a_bad_file_that_is_deleted_leaves_each_other_in_one_run(lab):
    make_files(lab, "abcdef", bad="c")
    describe(lab, 3, MERGE)
    lab.labq("run", code=1)
    (lab.root / "data/in/c").unlink()
    lab.labq("run", "--rerun", "partial")
    assert seen(lab) == [["d", "e", "f"], ["a", "b"]] and lab.saved("merge.1.0", "count") == "5\n"


def test_a_function_gets_its_files_and_a_trial_takes_one_batch(lab):
    make_files(lab, ["x/1", "y/1", "y/2"])
    lab.write(
        "job.py",
        """
        import json
        def main(params):
            json.dump(params["inputs"], open(params["save_path"] + "/got", "w"))
    """,
    )
    lab.describe('[jobs.a]\npython = "job:main"\neach = "data/in/*/*"\nbatch = 2')
    lab.labq("run", "--trial")
    assert len(lab.json("status")["trials"]) == 1
    lab.labq("run")
    paths = [str(lab.root / "data/in" / name) for name in ("x/1", "y/1")]
    assert json.loads(lab.saved("a.1.0", "got")) == paths


def test_fail_on_fails_a_job_that_has_no_files(lab):
    lab.describe("""[jobs.a]\ncommand = "echo loss is nan"\nfail_on = 'is (nan|inf)'""")
    assert "matches `fail_on`: loss is nan" in lab.labq("run", code=1).stderr


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('each = "data/*.txt"', "matches nothing"),
        ('each = "data/[a"', "no pattern of files"),
        ('each = "{data.none}/*"', "no data set `none`"),
        ('each = "data/*"\nfail_on = "("', "no regular expression"),
        ("batch = 3", "a job with `each`"),
    ],
)
def test_mistakes_are_refused(lab, keys, words):
    lab.write("data/a.bin", "")
    lab.describe(f'[jobs.a]\ncommand = "cat {{inputs}}"\n{keys}')
    assert words in lab.refusal("run")


def test_batches_spread_over_hosts_and_are_narrowed_with_no_client(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2"])
    make_files(alice, "abcdefgh", bad="f", folder="inputs")
    (bed.marks / "tries").touch()
    (bed.marks / "tries").chmod(0o666)
    alice.write("work.sh", "until [ -e $MARKS/gate ]; do sleep 0.1; done\n" + SILENT)
    alice.describe("""
        [jobs.a]
        each = "inputs/*"
        batch = 2
        command = "sh work.sh {out} {inputs}; s=$?; echo $s >> $MARKS/ended; exit $s"
    """)
    alice.labq("run", "--on", "lab", "--detach")
    bed.control("stop", "laptop")
    bed.open_gate()
    until(lambda: bed.ended().count("139") == 2)
    bed.control("start", "laptop")
    alice.labq("wait", code=1)
    assert alice.json("status")["bad_inputs"] == [f"{bed.folder}/home/alice/project/inputs/f"]
    assert sum(map(len, seen(alice))) == 7
    assert {run["host"] for run in alice.runs().values()} == {"lab1", "lab2"}


@on_slurm
def test_on_slurm_a_partial_result_blocks_what_does_not_allow_it(bed):
    alice = bed.alice
    alice.cluster()
    make_files(alice, "abcd", bad="b")
    describe(alice, 2, MERGE)
    alice.labq("run", "--on", "c", code=1)
    assert alice.states() == ["done", "done", "blocked"] and bad_names(alice) == ["b"]
