"""Jobs with `from`, and the key `exclude`."""

from collections import Counter
from pathlib import Path

import pytest
from bed import on_slurm
from harness import PATIENCE, until

# Seed 1 fails until it is mended. Seed 0 waits for a second gate, behind the one for all.
PIPELINE = """
    [jobs.pretrain]
    command = '''
        until [ -e $MARKS/gate ]; do sleep 0.1; done
        until [ {rep} != 0 -o -e $MARKS/gate-slow ]; do sleep 0.1; done
        [ {rep} != 1 -o -e $MARKS/gate-mended ]
        echo {width} {rep} {seed} > model
    '''
    defaults.width = 8
    reps = 3
    time = "5m"
    [jobs.finetune]
    from = "pretrain"
    grid.task = ["a", "b"]
    command = "echo $(cat {from}/model) {task} > model"
    time = "5m"
    [jobs.evaluate]
    from = "finetune"
    command = '''
        echo $(cat {from}/model) = {width} {rep} {seed} {task} > score
        echo {rep} >> $MARKS/ended
    '''
    time = "5m"
"""
LAB = "[targets.lab]\nhosts = ['lab1', 'lab2']\nmax_full = 100\nslots = 2"
TARGETS = {
    "ssh": lambda bed: LAB,
    "ssh with a drive": lambda bed: f"{LAB}\ndrive = '{bed.drive}'",
    "slurm": lambda bed: "[targets.lab]\nslurm = 'login'\npoll = '1s'",
}
NO_SBATCH_ON_NODES = '[ -z "$SLURM_JOB_ID" ] || { echo "not from a node" >&2; exit 1; }; real "$@"'


def ids(runs, state):
    return {name for name, run in runs.items() if run["state"] == state}


def stale(lab):
    return {name: run["stale"] for name, run in lab.runs().items() if run["stale"]}


def saved(lab, runs, name):
    return [(lab.outside(Path(run["dir"])) / "saves" / name).read_text() for run in runs.values()]


def check_scores(lab, count):
    """Each evaluation has the parameters, replication and seed that its ancestors wrote down."""
    scores = [text.strip().split(" = ") for text in saved(lab, lab.runs("evaluate"), "score")]
    assert all(inherited == own for inherited, own in scores), scores
    assert len({own for _, own in scores}) == count


@pytest.mark.parametrize(
    "target", [pytest.param(name, marks=on_slurm if name == "slurm" else ()) for name in TARGETS]
)
def test_a_pipeline_finishes_around_a_failing_seed_with_the_laptop_off(bed, target):
    alice = bed.alice
    bed.put(alice.folder / ".config/labq/config.toml", TARGETS[target](bed))
    if target == "slurm":
        bed.wrap_slurm(sbatch=NO_SBATCH_ON_NODES)
    alice.describe(PIPELINE)
    alice.labq("run", "--on", "lab", "--detach")
    off = ["laptop", "login"] if target == "slurm" else ["laptop"]
    bed.control("stop", *off)

    bed.open_gate()
    until(lambda: bed.ended() == ["2", "2"], "seed 2 to pass seed 0")
    bed.open_gate("slow")
    until(lambda: bed.ended() == ["2", "2", "0", "0"], "seed 0")
    bed.control("start", *off)
    alice.labq("wait", code=1)
    runs = alice.runs()
    assert ids(runs, "failed") == {"pretrain.1.1"}
    later = {f"{job}.{config}.1" for job in ("finetune", "evaluate") for config in (1, 2)}
    assert ids(runs, "blocked") == later and len(ids(runs, "done")) == 10

    bed.open_gate("mended")
    alice.labq("run", "--on", "lab")
    assert Counter(bed.ended()) == {"0": 2, "1": 2, "2": 2}
    check_scores(alice, 6)


ACROSS = (
    PIPELINE.replace('from = "pretrain"', 'from = "pretrain"\n    target = "lab"')
    + """
    [jobs.summary]
    after = "evaluate"
    command = "cat {after.evaluate}/*/score > all"
"""
)


def test_a_run_on_another_target_starts_as_soon_as_its_parent_is_done(bed):
    alice = bed.alice
    alice.target(["lab1", "lab2"])
    alice.describe(ACROSS)
    bed.open_gate()
    client = alice.start("run", "-j", "3")
    until(lambda: bed.ended() == ["2", "2"], "seed 2 to pass seed 0")
    bed.open_gate("slow")
    assert client.wait(PATIENCE) == 1
    assert "summary: not started, since pretrain did not" in client.output.read_text()
    runs = alice.runs()
    assert ids(runs, "failed") == {"pretrain.1.1"} and len(ids(runs, "done")) == len(runs) - 1 == 10
    assert runs["finetune.1.2"]["target"] == "lab" and runs["evaluate.1.2"]["target"] == "local"

    bed.open_gate("mended")
    alice.labq("run")
    check_scores(alice, 6)
    assert len(alice.saved("summary.1.0", "all").splitlines()) == 6 == len(bed.ended())
    assert "Nothing to start" in alice.labq("run").stderr and not stale(alice)
    alice.labq("run", "--rerun", "all")
    assert len(bed.ended()) == 12 and not stale(alice)


def test_a_detached_command_leaves_what_waits_for_another_target(bed):
    alice = bed.alice
    alice.target(["lab1"])
    alice.describe(ACROSS)
    for gate in (None, "mended"):
        bed.open_gate(gate)
    alice.labq("run", "pretrain", "-j", "3", "--detach")
    until(lambda: alice.states() == ["running", "done", "done"])
    assert "summary: runs wait for" in alice.labq("run", "--detach").stderr
    later = {name for name in alice.runs() if not name.startswith("pretrain")}
    assert later >= {f"finetune.{config}.{rep}" for config in (1, 2) for rep in (1, 2)}
    assert not {"finetune.1.0", "summary.1.0"} & later


@pytest.fixture
def finished(lab):
    lab.describe(PIPELINE)
    for gate in ("gate", "gate-slow", "gate-mended"):
        (lab.marks / gate).touch()
    lab.labq("run", "evaluate")
    return lab


def test_a_later_run_waits_only_for_its_own_parent_also_from_another_command(lab):
    lab.describe(PIPELINE)
    lab.labq("run", "pretrain", "--detach", "-j", "3", "--cpus", "1")
    lab.labq("run", "evaluate", "--detach")
    assert "comes from pretrain.1.0" in lab.labq("why", "finetune.2.0").stdout
    assert lab.runs()["evaluate.2.1"]["from"] == "finetune.2.1"
    lab.open_gate()
    until(lambda: lab.marked("ended") == ["2", "2"])
    assert "labq why pretrain.1.1" in lab.labq("why", "evaluate.1.1").stdout
    lab.labq("cancel", "pretrain.1.0")
    lab.labq("wait", code=None)
    assert Counter(lab.states()) == {"done": 5, "failed": 1, "cancelled": 1, "blocked": 8}


def test_a_named_run_brings_only_its_ancestors(lab):
    lab.describe(PIPELINE)
    lab.open_gate()
    lab.labq("run", "evaluate.2.2")
    assert ids(lab.runs(), "done") == set(lab.runs())
    assert set(lab.runs()) == {"pretrain.1.2", "finetune.2.2", "evaluate.2.2"}
    assert len(lab.json("run", "--dry-run")["start"]) == 12


def test_a_fourth_seed_adds_only_its_own_runs(finished):
    assert "Nothing to start" in finished.labq("run").stderr
    start = finished.json("run", "evaluate", "-r", "4", "--dry-run")["start"]
    assert [(run["rep"], run["from"]) for run in start] == [
        (3, None),
        *[(3, "pretrain.1.3")] * 2,
        (3, "finetune.1.3"),
        (3, "finetune.2.3"),
    ]
    finished.labq("run", "-r", "4")
    assert len(finished.marked("ended")) == 8 and not stale(finished)
    check_scores(finished, 8)


def test_a_redone_run_makes_only_its_descendants_stale(finished):
    descendants = {f"{job}.{config}.1" for job in ("finetune", "evaluate") for config in (1, 2)}
    finished.labq("rm", "pretrain.1.1")
    finished.labq("run", "pretrain")
    assert stale(finished) == dict.fromkeys(descendants, "inputs")
    assert "the result of pretrain.1.1" in finished.labq("status").stderr
    assert (
        "finetune.1.0, finetune.1.1" in finished.labq("diff", "evaluate.1.0", "evaluate.1.1").stdout
    )

    # Doing only the last job again would change nothing.
    assert "Nothing to start" in finished.labq("run", "evaluate", "--rerun", "stale").stderr
    finished.labq("run", "--rerun", "stale")
    assert finished.marked("ended")[6:] == ["1", "1"] and not stale(finished)


def test_an_accepted_run_is_stale_again_after_the_next_change(finished):
    for _ in range(2):
        finished.labq("run", "pretrain", "--rerun", "all")
        assert len(stale(finished)) == 12
        finished.labq("accept")
        assert not stale(finished)


METRIC = "echo '{{\"{name}\": '{value}'}}' >> $LABQ_METRICS"


def test_children_of_different_versions_are_not_pooled(lab):
    def describe(word):
        lab.describe(f"""
            [jobs.a]
            command = "echo {word} > value"
            [jobs.b]
            from = "a"
            command = '''{METRIC.format(name="loss", value="$(cat {from}/value)")}'''
        """)

    def rows():
        return [(row["version"], row["n"], row["mean"]) for row in lab.json("results", "b")["rows"]]

    describe(1)
    lab.labq("run", "-r", "2")
    describe(5)
    lab.labq("run", "-r", "3")
    assert rows() == [(2, 1, 5), (1, 2, 1)]
    lab.labq("run", "a", "--rerun", "stale")
    assert rows() == [(2, 1, 5), (1, 2, 1)]
    lab.labq("run", "--rerun", "stale")
    assert rows() == [(1, 3, 5)]


def test_a_parent_is_sealed_and_a_replay_gets_it_from_the_trash(lab):
    lab.describe("""
        [jobs.a]
        command = "echo $RANDOM$RANDOM > model"
        [jobs.b]
        from = "a"
        grid.x = [1, 2]
        command = "cat {from}/model | tee seen; echo spoilt > {from}/model"
    """)
    assert "wrote to its copy" in lab.labq("run", "-j", "1").stderr
    model = lab.saved("a.1.0", "model")
    assert saved(lab, lab.runs("b"), "seen") == [model, model]
    lab.labq("run", "a", "--rerun", "all")
    assert model in lab.labq("replay", "b.2.0").stdout


def test_a_parent_cannot_be_removed_under_its_child(lab):
    lab.describe("""
        [jobs.a]
        command = "true"
        reps = 2
        [jobs.b]
        from = "a"
        command = "until [ {rep} = 0 -o -e $MARKS/gate ]; do sleep 0.02; done"
    """)
    lab.labq("run", "--detach")
    until(lambda: lab.states() == ["done", "done", "done", "running"])
    assert "b.1.1 is unfinished" in lab.refusal("rm", "a.1.1")
    lab.labq("rm", "a.1.0")


def test_a_parameter_that_is_set_anew_keeps_the_parents_apart(lab):
    lab.describe("""
        [jobs.a]
        command = "true {lr} {width}"
        grid = { lr = [0.1, 0.2], width = [8] }
        [jobs.b]
        from = "a"
        grid.lr = [1, 2]
        exclude = [{ "a.lr" = 0.2, lr = 2 }]
        command = "echo {options} after {a.lr} > said"
        [jobs.summary]
        after = "b"
        command = "cat {after.b}/*/said > all"
    """)
    assert "warning" not in lab.labq("run").stderr
    assert lab.saved("summary.1.0", "all").splitlines() == [
        "--width 8 --lr 1 after 0.1",
        "--width 8 --lr 2 after 0.1",
        "--width 8 --lr 1 after 0.2",
    ]
    assert not stale(lab)
    start = lab.json("run", "b", "-p", "width=1e1", "-p", "lr=2", "--dry-run")["start"]
    assert [run["command"] for run in start] == [
        "true 0.1 1e1",
        "true 0.2 1e1",
        "echo --width 1e1 --lr 2 after 0.1 > said",
    ]


def test_an_earlier_value_holds_for_the_whole_pipeline(lab):
    job = '[jobs.b]\nfrom = "a"\ncommand = "true"\n[jobs.a]\ncommand = "true {options}"\n'
    lab.describe(job + "grid.x = [1]")
    lab.labq("run")
    lab.describe(job + "grid = { x = [1], y = [0, 1] }\nearlier.y = 0")
    lab.labq("run")
    assert [run["params"] for run in lab.runs("b").values()] == [{"x": 1, "y": y} for y in (0, 1)]


def test_a_trial_tries_one_run_of_each_job(lab):
    lab.describe(PIPELINE)
    for gate in ("gate", "gate-slow"):
        (lab.marks / gate).touch()
    lab.labq("run", "evaluate", "--trial")
    assert lab.marked("ended") == ["0"] and not (lab.root / "runs/pretrain").exists()


TUNING = f"""
    [jobs.tune]
    command = '''
        until [ -e $MARKS/gate ]; do sleep 0.02; done
        [ {{x}} != 0 ]
        echo {{x}} {{seed}} > model
        {METRIC.format(name="val_loss", value="$(({x} * 10 - {seed}))")}
        {METRIC.format(name="loss", value="-{x}")}
    '''
    grid = {{ x = [3, 0, 1, 2], seed = [1, 2] }}
    [jobs.confirm]
    from = {{ job = "tune", best = 2 }}
    reps = 3
    command = "cp {{from}}/model .; echo {{seed}} > seed"
    [jobs.report]
    after = "confirm"
    command = "ls {{after.confirm}} > all"
"""


def check_winners(lab):
    runs = lab.runs("confirm")
    assert [run["params"] for run in runs.values()] == [{"x": 1}] * 3 + [{"x": 2}] * 3
    assert saved(lab, runs, "model") == ["1 2\n"] * 3 + ["2 2\n"] * 3
    assert len(set(saved(lab, runs, "seed")) - {"1\n", "2\n"}) == 6
    assert lab.saved("report.1.0", "all").split() == list(runs) and not stale(lab)


def test_the_winners_get_fresh_seeds_although_a_configuration_fails(lab):
    lab.describe(TUNING)
    lab.open_gate()
    assert "by val_loss (lower is better)" in lab.labq("run", code=1).stderr
    check_winners(lab)


def test_the_winners_wait_for_a_later_command_but_not_for_ever(lab):
    lab.describe(TUNING)
    assert "waits for the winners of tune" in lab.labq("run", "--dry-run").stderr
    assert "waits for the winners of tune" in lab.labq("run", "--detach").stderr
    assert {run["job"] for run in lab.runs().values()} == {"tune"}
    assert "`labq run confirm` runs its winners" in lab.labq("status").stderr
    lab.open_gate()
    for _ in range(2):
        lab.labq("wait", code=1)
        lab.labq("run", "--detach")
    lab.labq("wait", code=None)
    check_winners(lab)


def test_winners_need_one_metric_with_a_goal(lab):
    def describe(tune="", best=""):
        lab.describe(f"""
            [jobs.tune]
            command = '''echo '{{"spam": '{{x}}', "eggs": 0}}' >> $LABQ_METRICS'''
            grid.x = [1, 2]
            {tune}
            [jobs.confirm]
            from = {{ job = "tune", best = 1{best} }}
            command = "echo {{options}}"
        """)

    describe()
    assert "no goal for any of its metrics: eggs, spam" in lab.refusal("run")
    describe(best=", metric = 'span'")
    assert "did you mean `spam`" in lab.refusal("run")
    describe("goals = { spam = 'max', eggs = 'min' }")
    assert "labq.toml:7" in lab.refusal("run")
    describe("goals.spam = 'max'")
    lab.labq("run")
    assert [run["params"] for run in lab.runs("confirm").values()] == [{"x": 2}]


def test_excluded_configurations_are_not_run_or_tried(lab):
    lab.describe("""
        [jobs.a]
        command = "echo {options}"
        grid = { optimizer = ["sgd", "adam"], lr = [1, 0.1] }
        exclude = [{ optimizer = "sgd", lr = 1 }]
    """)

    def planned(*options):
        start = lab.json("run", "--dry-run", *options)["start"]
        return [tuple(run["params"].values()) for run in start]

    assert planned() == [("adam", 1), ("sgd", 0.1), ("adam", 0.1)]
    assert planned("--trial") == [("adam", 1)]
    assert "leaves no configuration" in lab.refusal("run", "-p", "lr=1", "-p", "optimizer=sgd")
