"""Memory and disk space grow no faster than the job needs."""

import json
import random
import resource

from test_contract import user  # noqa: F401
from test_metric_files import curves

MEGABYTE = 1 << 20


def test_a_sparse_file_stays_sparse_on_its_way_there_and_back(user):  # noqa: F811
    make = "truncate -s 64M {0}; echo middle >> {0}; truncate -s 128M {0}"
    user.describe(f"""
        data.image.path = "image"
        jobs.a.command = "{make.format("own")}; du -m {{data.image}}/x"
    """)
    user.call("sh", "-c", "mkdir image; " + make.format("image/x"))
    user.labq(*user.run)
    own = user.runs()["a.1.0"]["dir"] + "/saves/own"
    user.call("cmp", own, "image/x")
    for said in (user.call("du", "-m", own).stdout, user.labq("logs").stdout):
        assert int(said.split()[0]) <= 2


def test_a_log_is_printed_as_json_without_being_held_in_memory(lab):
    log = "head -c 65535 /dev/zero | tr '\\0' x; printf 'é\\377\"'; yes ✓ | head -c 120M"
    lab.labq("run", "--", log)
    peak = (
        "import resource, subprocess as s, sys; s.run(sys.argv[1:], stdout=open('log.json', 'w'))"
    )
    peak += f"; print(resource.getrusage({resource.RUSAGE_CHILDREN}).ru_maxrss)"
    kilobytes = int(lab.call("python3", "-c", peak, "labq", "logs", "--json").stdout)
    assert kilobytes < 100 << 10
    (printed,) = json.loads((lab.root / "log.json").read_text())["logs"]
    assert printed["text"][65534:] == 'xé\ufffd"' + "✓\n" * (120 * MEGABYTE // 4)
    (lab.root / "log.json").unlink()


def test_steps_may_come_in_any_order(lab):
    steps = random.Random(0).sample(range(2000), 2000)
    lab.write("lines", "".join(json.dumps({"step": it, "loss": it / 2}) + "\n" for it in steps))
    lab.labq("run", "--name", "a", "--", "cp lines $LABQ_METRICS")
    assert curves(lab) == {"loss": {step: step / 2 for step in range(2000)}}
