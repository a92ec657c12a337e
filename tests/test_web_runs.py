"""What the page says of a run's attempts, marks and command, on each kind of target."""

import os
import re
import signal

from bed import on_slurm
from browser import Web, card, column, in_browser
from harness import GATED
from playwright.sync_api import expect

pytestmark = in_browser

# The first attempt fails, and the second diverges.
TRAIN = """
    echo "try $LABQ_ATTEMPT of the WHICH code"
    [ $LABQ_ATTEMPT = 1 ] && exit 3
    printf '{"step": 1, "loss": 1}\\n{"step": 2, "loss": NaN}\\n' >> $LABQ_METRICS
"""
SLOW_TO_STOP = "trap '' TERM; until [ -e $MARKS/gate ]; do sleep 0.1; done; exit 1"


def follow_a_run(user, page, *target):
    """A run is retried, diverges, goes stale, is run again and is cancelled, on one open page.

    These are W1, W2, W4, W7 and W9.
    """
    run = ["run", *target, "--name", "a", "-p", "lr=0.5", "--retries", "1"]
    command = ["--", "sh train.sh {lr} {rep}"]
    user.write("train.sh", TRAIN.replace("WHICH", "old"))
    user.labq(*run, *command)
    web = Web(user)
    page.goto(f"{web.url}#view=run&id=a.1.0")
    marks, log = page.locator(".headline .badge"), page.locator("#log")
    expect(marks).to_have_text(["done", "diverged"])
    expect(card(page, "Verdict")).to_contain_text("loss diverged at step 2")
    expect(page.locator(".command")).to_have_text("sh train.sh 0.5 0")
    attempts = card(page, "Attempts").get_by_role("listitem")
    expect(attempts).to_have_text([re.compile(r"Attempt 1failed.*\b3\b"), re.compile("2done")])

    attempts.first.get_by_role("button", name="Show log").click()
    expect(log).to_have_text("try 1 of the old code")
    whole = page.get_by_role("link", name="Whole log").get_attribute("href")
    assert web.request(whole).body == b"try 1 of the old code\n"
    assert web.request("/api/runs/a.1.0/log?attempt=3").status == 404
    page.get_by_role("button", name="Latest log").click()
    expect(log).to_have_text("try 2 of the old code")

    user.write("train.sh", TRAIN.replace("WHICH", "new") + SLOW_TO_STOP)
    expect(marks).to_have_text(["done", "stale", "diverged"])
    expect(page.locator("main .notice")).to_contain_text(re.compile("other code.*train.sh"))
    page.get_by_role("link", name="Runs").click()
    expect(column(page, 2).locator(".badge")).to_have_text(["done", "stale", "diverged"])
    expect(column(page, 6)).to_contain_text("made with other code; loss diverged at step 2")
    page.go_back()
    expect(log).to_have_text("try 2 of the old code")

    user.labq(*run, "--rerun", "stale", "--detach", *command)
    expect(log).to_have_text("try 2 of the new code")
    expect(marks).to_have_text(["running", "diverged"])
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel run").click()
    expect(marks.first).to_have_text("stopping")
    expect(page.get_by_role("button", name="Cancel run")).to_be_disabled()
    web.wait_for_run("a.1.0", lambda run: run["is_stopping"] or run["state"] == "cancelled")
    (user.marks / "gate").touch()
    expect(marks.first).to_have_text("cancelled")
    web.stop()


def test_a_run_on_this_machine(lab, page):
    follow_a_run(lab, page)


def test_a_run_on_a_lab_host(bed, page):
    bed.alice.target(["lab1"])
    follow_a_run(bed.alice, page, "--on", "lab")


@on_slurm
def test_a_run_on_slurm(bed, page):
    bed.alice.cluster()
    follow_a_run(bed.alice, page, "--on", "c")


def test_attempts_of_earlier_submissions_and_a_cancel_from_a_terminal_show(lab, web, page):
    job = f'echo "try $LABQ_ATTEMPT"; [ $LABQ_ATTEMPT = 1 ] && exit 3; {GATED}'
    lab.labq("run", "--name", "a", "--", job, code=1)
    lab.labq("run", "--name", "a", "--detach", "--", job)
    ((_, _, supervisor),) = lab.started(1)
    page.goto(f"{web.url}#view=run&id=a.1.0&attempt=1")
    expect(card(page, "Attempts").locator(".badge")).to_have_text(["failed", "running"])
    expect(card(page, "Log of attempt 1").locator("#log")).to_have_text("try 1")

    page.get_by_role("link", name="Runs").click()
    # The run cannot end while its supervisor is stopped.
    os.kill(supervisor, signal.SIGSTOP)
    lab.start("cancel", "a")
    expect(column(page, 2)).to_have_text("stopping")
    os.kill(supervisor, signal.SIGCONT)
    expect(column(page, 2)).to_have_text("cancelled")
