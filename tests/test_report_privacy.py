"""A report names no path, user, host or key, wherever that stands."""

import json
import re
import socket

from test_results import store


def published(lab, *options):
    """The data in a new report. The rest of the file is the same for every project."""
    lab.labq("report", "-o", str(lab.folder / "site"), *options)
    html = (lab.folder / "site/index.html").read_text()
    return re.search(r'id="data"[^>]*>(.*?)</script>', html, re.DOTALL)[1]


def test_paths_users_and_keys_go_from_metrics_and_parameters(lab):
    metrics = [
        "dice//home/ada/set1",
        "iou_/data/hopper/My Study/b",
        "f1/vault/noether/x",
        "loss_ada",
        "val/loss",
    ]
    lab.write("train.sh", f"echo '{json.dumps(dict.fromkeys(metrics, 1))}' > $LABQ_METRICS")
    lab.describe("""
        [jobs.a]
        command = "sh train.sh"
        grid.data = ["/data/ada", "/mnt/lab/people/turing", "/vault/noether"]
        [jobs.a.defaults]
        openai_key = "opensesame"
        apiKey2 = "hunter2"
        api_key_prod = "swordfish"
        wandbkey = "mellon"
        wandb = "0f3a9c1e5b7d2468ace013579bdf02468ace1357"
        flags = ["--hf-token", "letmein", "--lr", "0.125"]
        tag = "from-opensesame"
        username = "knuth"
        contact = "lamarr@example.org"
        db = "10.1.2.3:5432"
        sort_key = "length"
        max_tokens = 512
    """)
    lab.labq("run")
    data = published(lab)
    private = """ada hopper Study noether turing knuth lamarr 10.1.2
        opensesame hunter2 swordfish mellon 0f3a9c letmein"""
    assert [word for word in private.split() if word in data] == []
    assert [word for word in ("val/loss", "length", "512", "0.125") if word not in data] == []
    tables = [view[3][0] for view in json.loads(data)["views"]]
    assert [len(table["rows"]) for table in tables] == [3] * len(metrics)


def test_the_projects_users_and_hosts_go_from_every_name(lab):
    lab.env["LABQ_USER"] = "grace"
    lab.describe("targets.lab.hosts = ['edsger@lab1']")
    line = json.dumps({"loss": 1, "loss_on_lab1": 1, f"at {socket.gethostname()} 2": 1})
    lab.write("train.sh", f"echo '{line}' > $LABQ_METRICS")
    grid = ["-p", "grace_lr=1,2", "-p", "note=for Edsger,graceful"]
    lab.labq("run", "--name", "grace-sweep", *grid, "--", "sh train.sh")
    data = published(lab, "--by", "grace_lr,note", "--title", f"{lab.root} by grace")
    assert "graceful" in data and "(user)-sweep" in data and "loss_on_(host)" in data
    assert re.findall(rf"(?i)grace(?!ful)|edsger|lab1|{lab.folder.name}", data) == []
    host = socket.gethostname()
    assert host == "localhost" or f"at {host} 2" not in data


def test_a_hidden_value_stays_hidden_in_the_name_of_a_metric(lab):
    store(lab, 1, {"patient": "Meitner"}, [[1]], "dice_meitner")
    assert "meitner" not in published(lab, "--hide", "patient").lower()


def test_the_options_of_its_tables_and_its_effects_are_redacted_too(lab):
    lab.env["LABQ_USER"] = "grace"
    job = """echo '{"grace_loss": {grace_lr}{rep}, "acc /home/ada/x": 1}' > $LABQ_METRICS"""
    grid = ["-p", "grace_lr=1,2", "-p", "patient=Meitner,Hahn", "-r", "2"]
    lab.labq("run", "--name", "a", *grid, "--", job)
    options = ["-m", "acc /home/ada/x,grace_loss", "--at", "grace_loss", "--over", "grace_lr"]
    data = published(lab, *options, "--hide", "patient")
    assert re.findall(r"(?i)grace|ada|meitner|hahn", data) == []
    opening = json.loads(data)["overview"]["jobs"][0]["opening"]
    assert (opening["at"], opening["over"]) == ("(user)_loss", "(user)_lr")
    first, second = json.loads(data)["effects"][0][2][0]["parameters"]
    assert first["names"] == ["(user)_lr"] and second["levels"][0]["label"].startswith("(hidden)")
