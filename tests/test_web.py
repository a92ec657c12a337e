"""Whom the server refuses, what it serves of a run, and how it bears a slow host."""

import os
import socket
from pathlib import Path

from bed import HELD
from browser import Web, sweep
from harness import GATED, until


def run_once(lab, web, command):
    """Gives the run's folder, once the server knows that it is done."""
    lab.labq("run", "--name", "a", "--", command)
    until(lambda: [job["states"] for job in web.json("/api/overview")["jobs"]] == [{"done": 1}])
    return Path(lab.runs()["a.1.0"]["dir"])


def test_only_the_token_at_our_own_host_gets_in(lab, web):
    lab.labq("run", "--name", "a", "--detach", "--", GATED)
    until(lambda: [job["states"] for job in web.json("/api/overview")["jobs"]] == [{"running": 1}])
    lab.started(1)
    run, results = "/api/runs/a.1.0", "?job=a&metric=loss"
    paths = ["/", "/api/overview", "/api/hosts", "/api/runs", run, f"{run}/log"]
    paths += [f"{run}/files/output.log", f"/api/results{results}", f"/api/curves{results}"]
    strangers = [
        (401, {"Authorization": None}),
        (401, {"Authorization": "Bearer "}),
        (401, {"Authorization": f"Bearer {web.token[:-1]}"}),
        (401, {"Authorization": None, "Cookie": f"token={web.token}"}),
        (403, {"Host": f"example.test:{web.port}"}),
        (403, {"Host": f"localhost.example.test:{web.port}"}),
        (403, {"Host": "127.0.0.1:1@example.test"}),
        (403, {"Host": None}),
        (403, {"Origin": "http://example.test"}),
        (403, {"Origin": "http://127.0.0.1:1"}),
    ]
    for status, headers in strangers:
        for method, path in [*(("GET", path) for path in paths), ("POST", f"{run}/cancel")]:
            response = web.request(path, method, **headers)
            assert response.status == status, (path, headers)
            assert b"labq web" in response.body and web.token.encode() not in response.body
    assert web.request(f"{run}/cancel").status == 405
    assert lab.states() == ["running"]

    assert [web.request(path).status for path in paths] == [200] * len(paths)
    assert web.request(f"/?token={web.token}", Authorization=None).status == 200
    # The near end of a tunnel.
    assert web.request("/", Host="localhost:9000").status == 200


def test_it_listens_on_loopback_only_with_a_token_of_its_own(lab, web):
    tables = Path("/proc/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{web.port:04X}")]
    assert listening == [f"0100007F:{web.port:04X}"]
    other = Web(lab)
    assert other.request("/", Authorization=f"Bearer {web.token}").status == 401
    other.stop()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port 0" in lab.refusal("web", "--port", str(taken.getsockname()[1]))


def test_nothing_outside_a_runs_folder_is_served(lab, web):
    private = lab.write("private/key", "the private text")
    folder = run_once(lab, web, "echo kept > {out}/kept")
    (folder / "saves/link").symlink_to(private)
    (folder / "saves/door").symlink_to(private.parent)
    os.mkfifo(folder / "saves/pipe")
    (folder / "output.log").unlink(missing_ok=True)
    (folder / "output.log").symlink_to(private)

    files, climb = "/api/runs/a.1.0/files", os.path.relpath(private, folder)
    assert web.request(f"{files}/saves/kept").body == b"kept\n"
    outside = [climb, climb.replace(".", "%2e"), climb.replace("/", "%2f"), f"saves/../{climb}"]
    outside += [str(private), "saves/link", "saves/door/key", "saves/pipe", "saves", "a%00b"]
    for path in [*(f"{files}/{path}" for path in outside), "/api/runs/a.1.0/log"]:
        response = web.request(path)
        assert response.status == 403 and b"private text" not in response.body, path
    for path in ["/private/key", "/../private/key", "/api/runs/..%2fprivate.1.0/files/key"]:
        assert web.request(path).status in (400, 404), path
    listed = web.json("/api/runs/a.1.0")["listing"]["files"]
    saves = {file["path"]: file["size"] for file in listed if file["path"].startswith("saves/")}
    assert saves == {"saves/door": None, "saves/kept": 5, "saves/link": None, "saves/pipe": None}

    folder.rename(lab.folder / "moved")
    folder.symlink_to(private.parent)
    assert web.request(f"{files}/key").status in (403, 404)


def test_a_runs_own_markup_is_plain_text_and_other_files_come_whole(lab, web):
    saves = run_once(lab, web, "true") / "saves"
    kinds = {
        "page.html": (b"<!doctype html><script>alert(1)</script>", "text/plain; charset=utf-8"),
        "plot.svg": (b"<svg onload='alert(1)'/>", "text/plain; charset=utf-8"),
        "plot.png": (b"\x89PNG\r\n\x1a\n", "image/png"),
        "model.pt": (b"\0" + os.urandom(1 << 20), "application/octet-stream"),
    }
    for name, (content, kind) in kinds.items():
        (saves / name).write_bytes(content)
        response = web.request(f"/api/runs/a.1.0/files/saves/{name}")
        assert (response.body, response.headers["Content-Type"]) == (content, kind)
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert response.headers["Content-Security-Policy"].startswith("sandbox;")


def test_a_huge_log_is_read_from_its_tail(lab, web):
    with (run_once(lab, web, "true") / "output.log").open("wb") as log:
        # A hole, which takes no space and would take far too long to read.
        log.seek(1 << 40)
        log.write(b"\nthe end\n")
    assert web.json("/api/runs/a.1.0/log")["piece"]["text"] == "the end\n"
    assert web.json("/api/runs/a.1.0/log?from=0")["piece"]["text"] == "the end\n"


def test_its_figures_are_those_of_results(lab):
    sweep(lab)
    web = Web(lab)
    for query, options in [("", ""), ("&best=true&by=lr&goal=max", "--best --by lr --goal max")]:
        ours = web.json(f"/api/results?job=train&metric=loss{query}")["rows"]
        theirs = lab.json("results", "-m", "loss", *options.split())["rows"]
        keys = ["n", "mean", "sd", "ci95", "diverged", "configurations"]
        assert [[r[k] for k in keys] for r in ours] == [[r[k] for k in keys] for r in theirs] != []
    assert b"`width`" in web.request("/api/results?job=train&metric=loss&by=widht").body
    web.stop()


def test_a_silent_host_holds_up_no_request_and_its_run_is_followed_once_it_answers(bed):
    alice = bed.alice
    alice.target(["lab1"])
    job = f"""echo said; echo '{{"loss": 2}}' >> $LABQ_METRICS; {HELD}"""
    alice.labq("run", "--on", "lab", "--name", "a", "--detach", "--", job)
    bed.started(1)
    stall = (
        f'#!/bin/sh\nuntil [ -e {bed.marks}/answer ]; do sleep 0.1; done\nexec /usr/bin/ssh "$@"'
    )
    bed.put(bed.shared / "stall/ssh", stall, mode=0o755)
    alice.variables["PATH"] = f"{bed.shared}/stall:/usr/bin"
    web, run = Web(alice), "/api/runs/a.1.0"

    until(lambda: web.json("/api/overview")["busy_seconds"], "a wait for the host")
    assert web.json(run)["run"]["state"] == "unknown"
    until(lambda: web.json("/api/hosts").get("local"), "this machine's row")

    (bed.marks / "answer").touch()
    until(lambda: web.json(run)["run"]["state"] == "running" and web.json(run)["curves"])
    until(lambda: web.json(run) and (web.json(f"{run}/log")["piece"] or {}).get("text") == "said\n")
    until(lambda: any(row["gpus"] for row in web.json("/api/hosts").get("lab", {}).get("rows", [])))
    assert web.request(f"{run}/cancel", "POST").status in (204, 504)
    until(lambda: web.json(run)["run"]["state"] == "cancelled")
    assert b"nothing to cancel" in web.request(f"{run}/cancel", "POST").body
