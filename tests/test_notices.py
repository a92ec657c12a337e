"""Notices by a command, by a webhook on the loopback address, and by the bed's Slurm."""

import contextlib
import http.server
import json
import os
import shutil
import threading
from pathlib import Path

import pytest
from bed import HELD, on_slurm
from harness import GATED, PATIENCE, below, kill, until

TOKEN = "T0000-hush-hush"
NOTE = """command = 'cat >> "$MARKS/notices"'"""
ODD = '<!channel> @here & "$(touch pwned)" \\ \x1b[31m'


class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = server.answers.pop(0) if server.answers else 200
        assert (self.path, self.headers["Content-Type"]) == (f"/{TOKEN}", "application/json")
        server.calls.append(answer)
        if answer == "stall":
            server.is_over.wait()
            return
        if answer == 200:
            server.texts.append(body["text"])
        self.send_response(answer)
        self.end_headers()
        self.wfile.write(b"no_service" if answer == 404 else self.path.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    """Gives its `answers` in turn, and then accepts everything."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.answers, server.calls, server.texts = [], [], []
        server.is_over = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/{TOKEN}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.is_over.set()
        server.shutdown()


def configure(lab, *lines):
    path = Path(lab.env["HOME"], ".config/labq/config.toml")
    path.write_text("\n".join(["targets.local.max_full = 100", "[notify]", *lines]))


def receipts(lab, at_least):
    """What became of each notice, once that is known."""
    read = lambda: lab.json("notify")["notices"]  # noqa: E731
    until(lambda: len(read()) >= at_least, f"{at_least} notices")
    return [{d["by"]: d["problem"] for d in notice["deliveries"]} for notice in read()]


def command_lines():
    lines = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            lines.append(path.read_bytes().decode(errors="replace"))
    return lines


def assert_token_is_in_no_file(*folders):
    walked = (entry for folder in folders for entry in os.walk(folder))
    paths = [Path(at, name) for at, _, names in walked for name in names]
    assert any(path.name == "entry.json" for path in paths)
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if path.name != "config.toml" and path.is_file() and path.stat().st_size < 1 << 20:
                assert TOKEN.encode() not in path.read_bytes(), path


def test_a_detached_sweep_tells_of_its_first_failure_and_its_end_as_text(lab, hook):
    configure(lab, f"webhook = '{hook.url}'")
    lab.describe(f"""
        [notify]
        command = 'cat >> "$MARKS/notices"; printf "%s\\n" "$LABQ_NOTICE_TEXT" >> "$MARKS/texts"'
        [jobs.bad]
        command = "env; echo {{x}}; exit 3"
        grid.x = [{json.dumps(ODD)}, "other"]
        [jobs.good]
        command = '''{GATED}'''
    """)
    lab.labq("run", "--detach", "-j", "1")
    until(lambda: hook.texts and lab.marked("texts"))
    assert hook.texts[0].startswith("project: first failure in bad, good on local: ")
    lab.open_gate()
    until(lambda: len(hook.texts) == 2)
    assert receipts(lab, 2) == [{"command": None, "webhook": None}] * 2

    first, last = map(json.loads, lab.marked("notices"))
    assert (first["event"], last["event"]) == ("failure", "end")
    assert last["states"] == {"done": 1, "failed": 2}
    assert [(f["run"], f["exit_code"]) for f in last["failures"]] == [
        ("bad.1.0", 3),
        ("bad.2.0", 3),
    ]
    assert "1 done, 2 failed" in hook.texts[1] and "labq why bad.1.0" in hook.texts[1]
    assert "&lt;!channel&gt; @\u200bhere &amp;" in hook.texts[1]
    assert not {"<", ">", "\x1b"} & set(hook.texts[1])
    assert "$(touch pwned)" in lab.marked("texts")[1] and not below(lab.folder, "pwned")
    assert_token_is_in_no_file(lab.folder)
    assert TOKEN not in lab.labq("notify").stdout


def test_a_stalled_notice_holds_up_no_run_and_shows_no_url(lab, hook):
    hook.answers = ["stall", "stall"]
    lab.env["CHAT"] = hook.url
    lab.describe(f"""
        notify = {{ webhook = "$CHAT", command = "sleep 86398", timeout = "{10 * PATIENCE}s" }}
        jobs.bad.command = "env; false"
        jobs.good = {{ command = '''{GATED}''', reps = 3 }}
    """)
    lab.labq("run", "--detach", "-j", "1")
    until(lambda: hook.calls)
    lab.open_gate()
    lab.labq("wait", code=None)
    until(lambda: len(hook.calls) == 2)
    assert sorted(lab.states()) == ["done"] * 3 + ["failed"]
    assert any(line.startswith("curl") for line in command_lines())
    assert not any(TOKEN in line for line in command_lines())
    assert_token_is_in_no_file(lab.folder)


def test_a_failed_notice_fails_no_run_and_is_shown(lab, hook):
    hook.answers = [404]
    configure(lab, f"webhook = '{hook.url}'", "command = 'echo no bus >&2; exit 7'")
    lab.labq("run", "--", "true")
    (problems,) = receipts(lab, 1)
    assert "404 (no_service)" in problems["webhook"] and hook.calls == [404]
    assert "7: no bus" in problems["command"]
    assert "webhook failed: its server answered 404" in lab.labq("notify").stdout


def test_each_notice_comes_once_across_restarts_of_the_agent(lab, hook):
    configure(lab, f"webhook = '{hook.url}'", NOTE)
    lab.describe(f"jobs.bad.command = 'false'\njobs.good.command = '''{GATED}'''")
    lab.labq("run", "--detach")
    receipts(lab, 1)
    lab.started(1)
    for _ in range(2):
        kill(lab.agent_pid())
        lab.labq("status")
    lab.open_gate()
    receipts(lab, 2)
    assert [json.loads(line)["event"] for line in lab.marked("notices")] == ["failure", "end"]
    assert len(hook.texts) == 2


def test_only_what_was_asked_for_is_told(lab):
    configure(lab, NOTE, "webhook = '$UNSET'")
    assert "UNSET is not set" in lab.labq("run", "--", "false", code=1).stderr
    receipts(lab, 1)
    retried = '[ "$LABQ_ATTEMPT" = 2 ]'
    lab.describe(f"""
        notify = {{ on = "failure", webhook = false }}
        jobs.retried = {{ command = '{retried}', retries = 1 }}
    """)
    assert "UNSET" not in lab.labq("run").stderr
    lab.labq("run", "--name", "last", "--", "false", code=1)
    receipts(lab, 2)
    told = [(notice["event"], notice["jobs"]) for notice in map(json.loads, lab.marked("notices"))]
    assert [event for event, _ in told] == ["end", "failure"] and told[1][1] == ["last"]


def test_the_test_shows_why_a_notice_fails(lab, hook):
    assert "[notify]" in lab.refusal("notify", "--test")
    configure(lab, f"webhook = '{hook.url}'", f"timeout = '{PATIENCE}s'")
    hook.answers = [503]
    assert lab.labq("notify", "--test").stdout == "webhook: delivered\n"
    assert hook.calls == [503, 200] and "test" in hook.texts[0]

    def failure():
        result = lab.labq("notify", "--test", code=1)
        assert TOKEN not in result.stdout + result.stderr
        return result.stdout

    hook.answers = [403]
    assert "answered 403; check the URL" in failure()
    hook.answers = ["stall"]
    configure(lab, f"webhook = '{hook.url}'", "timeout = '1s'", "command = 'sleep 86397; :'")
    said = failure()
    assert "webhook failed" in said and "answer" in said and "stopped after 1s" in said
    until(lambda: "sleep\x0086397\x00" not in command_lines())

    configure(lab, f"webhook = '{hook.url}'")
    assert shutil.which("curl")
    lab.env["PATH"] = str(lab.binary.parent)
    assert "has no curl; install it" in failure()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("webhook = 'https://example.invalid/x'", "is a secret"),
        ("webhook = 'SLACK'", '"$SLACK_WEBHOOK"'),
        ("on = ['end', 'failures']", "did you mean `failure`"),
        ("mail = '-X/etc/passwd'", "no mail address"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_stored(lab, line, words):
    lab.describe(f"[notify]\n{line}")
    assert words in lab.refusal("run", "--", "true")
    assert not (lab.root / ".labq").exists()


@pytest.mark.parametrize("has_drive", [False, True])
def test_lab_hosts_tell_with_the_laptop_off(bed, hook, has_drive):
    alice, drive = bed.alice, [f"drive = '{bed.drive}'"] * has_drive
    alice.target(["lab1", "lab2"], *drive, "slots = 1", "[notify]", f"webhook = '{hook.url}'")
    alice.describe(f"jobs.a = {{ command = '''env; {HELD}''', reps = 2 }}")
    tried = alice.labq("notify", "--test", "--on", "lab").stdout
    assert tried == "lab1: webhook: delivered\nlab2: webhook: delivered\n"
    hook.texts.clear()
    alice.labq("run", "--on", "lab", "--detach")
    bed.started(2)
    bed.control("stop", "laptop")
    bed.open_gate()
    homes = [bed.home("lab1"), bed.home("lab2")]
    until(lambda: not [file for home in homes for file in below(home, "queue/*.json")])
    until(lambda: len(hook.texts) >= (1 if has_drive else 2))
    assert_token_is_in_no_file(alice.folder, bed.drive, *homes)
    if has_drive:
        (text,) = hook.texts
        assert "a on lab ended" in text and text.endswith(": 2 done")
    else:
        for host, text in zip(["lab1", "lab2"], sorted(hook.texts), strict=True):
            assert f"{host}'s share of a on lab ended" in text and "1 of 2 runs" in text


@on_slurm
def test_slurm_tells_once_for_many_workers_with_nobody_there(bed, hook):
    """As on many sites, its nodes may not submit."""
    alice = bed.alice
    bed.wrap_slurm(sbatch='[ "$(hostname)" = login ] && real "$@"')
    alice.cluster("[notify]", f"webhook = '{hook.url}'", "mail = 'alice@example.invalid'")
    alice.describe(f"""
        jobs.bad.command = "env; until [ -e $MARKS/fail ]; do sleep 0.1; done; false"
        jobs.good = {{ command = '''{HELD}''', reps = 3 }}
    """)
    alice.labq("run", "--on", "c", "--detach")
    bed.control("stop", "laptop", "login")
    (bed.marks / "fail").touch()
    until(lambda: hook.texts and bed.mails())
    bed.open_gate()
    until(lambda: not bed.queue() and len(bed.mails()) >= 2)
    bed.control("start", "laptop", "login")
    alice.labq("wait", code=None)

    first, last = sorted(bed.mails(), key=lambda mail: "first-failure" not in mail)
    assert "labq.project.bad.good.first-failure." in first
    assert "labq.project.bad.good.end.3-done.1-failed " in last and "Array Task" in last
    assert last.endswith(" alice@example.invalid")
    first, last = hook.texts
    assert "first failure" in first and "3 done, 1 failed" in last
    assert_token_is_in_no_file(alice.folder, bed.home("login"))


@on_slurm
def test_a_site_without_internet_gets_mail_also_for_a_sweep_that_never_starts(bed, hook):
    alice = bed.alice
    alice.cluster("internet = false", "[notify]", f"webhook = '{hook.url}'")
    assert alice.labq("notify", "--test", "--on", "c").stdout == "login: mail: handed to Slurm\n"
    alice.describe("jobs.a = { command = 'true', reps = 2, sbatch = ['--begin=now+1day'] }")
    assert "Slurm mails your account" in alice.labq("run", "--on", "c", "--detach").stderr
    alice.labq("cancel", "--all")
    until(lambda: len(bed.mails()) >= 2 and not bed.queue())
    # By job id, since Slurm sends them in any order.
    tried, ended = sorted(bed.mails())
    assert "labq.project.test " in tried and "labq.project.a.end.2-cancelled " in ended
    assert ended.endswith(" alice") and not hook.calls


def test_a_secret_that_a_failure_prints_is_in_no_notice(lab):
    lab.env.update(MYSQL_PWD="by-no-sign", PHRASE="by-declaration")
    lab.describe("""
        env.secrets = ["PHRASE"]
        notify.command = 'cat > $MARKS/new; mv $MARKS/new $MARKS/told'
        jobs.a.command = 'echo refused $MYSQL_PWD $PHRASE; exit 1'
    """)
    lab.labq("run", code=1)
    (told,) = until(lambda: lab.marked("told"))
    assert "refused (hidden) (hidden)" in told and "by-" not in told
