"""A program to search over, and what must be true of any search of it that has ended."""

import json
import math
from pathlib import Path

from harness import below

# Its loss falls towards a floor that depends on `x` and `kind`. It knows nothing of labq, except
# that it waits at its third value until that has been judged, so that no test depends on time.
TRAIN = r"""
x=$2 kind=$4
config=$(echo "$LABQ_RUN" | cut -d. -f2)
echo "$LABQ_RUN $(hostname) $x $kind" >> "$MARKS/started"
while [ -e "$MARKS/hold-$config" ]; do sleep 0.05; done
echo weights > model
for epoch in 1 2 3 4 5 6 7 8 9 10 11 12; do
    awk -v x="$x" -v kind="$kind" -v epoch=$epoch 'BEGIN {
        printf "epoch %d loss %.9f\n", epoch, (x - 0.3) ^ 2 + (kind == "b") / 10 + 1 / epoch
    }'
    while [ $epoch = 3 ] && [ -n "$IS_JUDGED" ] && ! grep -qs "\"config\":$config,.*\"passed\":2" \
        "${LABQ_METRICS%/attempts/*}"/ledger/*/search/*/observation.json; do sleep 0.05; done
done
echo "$LABQ_RUN" >> "$MARKS/ended"
"""


def describe(lab, search, more="", space="x = { uniform = [0, 1] }, kind = ['a', 'b']"):
    lab.write("train.sh", TRAIN)
    lab.describe(f"""
        [jobs.tune]
        command = "sh train.sh {{--x}} {{--kind}}"
        space = {{ {space} }}
        search = {{ metric = "loss", goal = "min", {search} }}
        metrics = 'epoch (?<epoch>\\d+) loss (?<loss>\\S+)'
        env.vars.IS_JUDGED = "{"yes" if "stop_early = true" in search else ""}"
        {more}
    """)


def final_loss(params):
    return (params["x"] - 0.3) ** 2 + (params["kind"] == "b") / 10 + 1 / 12


def drawn(lab):
    return [run["params"] for run in lab.runs("tune").values()]


def observations(folder):
    """All that the search logs under a folder hold."""
    return [json.loads(path.read_text()) for path in below(folder, "[0-9]*/observation.json")]


def ended_configurations(folder):
    return {it["config"] for it in observations(folder) if it["outcome"] != "running"}


def assert_has_spent(lab, budget):
    """Each configuration is done or stopped, and always ran with the values that labq shows."""
    runs = lab.runs("tune")
    assert list(runs) == [f"tune.{number + 1}.0" for number in range(budget)]
    assert {run["state"] for run in runs.values()} == {"done", "stopped"}
    started = {(run, float(x), kind) for run, _, x, kind in map(str.split, lab.marked("started"))}
    assert started == {(id, run["params"]["x"], run["params"]["kind"]) for id, run in runs.items()}
    done = [id for id, run in runs.items() if run["state"] == "done"]
    assert sorted(lab.marked("ended")) == sorted(done)
    assert len(list(lab.root.glob("runs/tune/*/*_num0"))) == len(done)
    for run in runs.values():
        assert (lab.outside(Path(run["dir"])) / "saves/model").read_text() == "weights\n"

    rows = lab.json("results", "tune", "-m", "loss")["rows"]
    assert [row["n"] for row in rows] == [1] * len(done) + [0] * (budget - len(done))
    assert sum(row["stopped"] for row in rows) == budget - len(done)
    # Early values rank these runs as the last do, so the best of all must have been let finish.
    best = min(final_loss(run["params"]) for run in runs.values())
    assert math.isclose(rows[0]["mean"], best, abs_tol=1e-8)
