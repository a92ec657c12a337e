"""The live page, in headless Chromium."""

import os
import re

from browser import HOSTILE, Web, column, in_browser, sort_and_compare, sweep
from harness import CHECKOUT, GATED, until
from playwright.sync_api import expect

pytestmark = in_browser


def card(page, title):
    return page.get_by_role("region", name=title)


def test_results_arrive_and_are_sorted_and_compared(lab, web, page):
    page.goto(web.url)
    expect(page.locator("main")).to_contain_text("No run has metrics yet")
    sweep(lab)
    expect(page.locator(".tally")).to_contain_text("12 done")
    sort_and_compare(page)

    page.get_by_label("Better is").select_option("lower")
    expect(page.locator(".winner")).to_contain_text("Best: width=8")
    page.get_by_title("Its runs").first.click()
    expect(column(page, 4)).to_have_text([re.compile("width=8$")] * 6)

    web.stop()
    expect(page.locator(".notice")).to_contain_text("does not answer")
    expect(column(page, 4)).to_have_count(6)


def test_a_live_log_is_followed_into_the_results(lab, web, page):
    job = rf"""
        seq 20000; printf '\033[31mred\033[0m\n10%%\r50%%'; {GATED}
        printf '\r100%%\n'; echo '{{"loss": 1}}' >> $LABQ_METRICS
        until [ -e $MARKS/last ]; do sleep 0.02; done; echo bye; echo 7 > {{out}}/answer
    """
    lab.labq("run", "--name", "a", "--detach", "--", job)
    page.goto(web.url)
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="a.1.0").click()
    log = page.locator("#log")
    expect(log).to_contain_text("20000 red 50%")
    expect(page.get_by_label("Follow")).to_be_checked()
    assert not log.text_content().startswith("1\n")

    lab.open_gate()
    expect(log).to_contain_text("20000 red 100%")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2
    expect(card(page, "Metrics").get_by_role("img", name="loss")).to_be_visible()
    expect(card(page, "Resource use").get_by_role("img", name="Memory")).to_be_visible()

    page.get_by_role("button", name="Earlier lines").click()
    expect(page.get_by_label("Follow")).not_to_be_checked()
    (lab.marks / "last").touch()
    expect(page.locator(".headline .badge")).to_have_text("done")
    expect(log).to_contain_text("bye")
    assert log.text_content() == "".join(f"{n}\n" for n in range(1, 20001)) + "red\n100%\nbye\n"
    with page.expect_popup() as opened:
        page.get_by_role("link", name="saves/answer").click()
    expect(opened.value.locator("body")).to_have_text("7")


def test_a_run_on_a_gpu_is_seen_explained_and_cancelled(lab, page):
    tool = CHECKOUT / "tests/testbed/nvidia-smi"
    cards = lab.write("gpus.json", lab.call(tool, "--describe", "535.1", "A100:40960:8.0").stdout)
    lab.env |= {"PATH": f"{tool.parent}{os.pathsep}{lab.env['PATH']}", "TESTBED_GPUS": str(cards)}
    web = Web(lab)
    lab.labq("run", "--name", "a", "--gpus", "1", "-r", "2", "--detach", "--", GATED)
    lab.started(1)
    page.goto(f"{web.url}#view=hosts")
    (gpu,) = lab.json("hosts")["hosts"][0]["gpus"]
    expect(page.locator("tbody td")).to_have_text(
        [re.compile("A100"), "0%", "4M of 40G", gpu["holder"]]
    )

    page.goto(f"{web.url}#view=run&id=a.1.1")
    expect(card(page, "Verdict")).to_contain_text(lab.json("why", "a.1.1")["causes"][0]["code"])
    page.goto(f"{web.url}#view=run&id=a.1.0")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel run").click()
    expect(card(page, "Verdict")).to_contain_text("it was cancelled")
    until(lambda: lab.states() == ["cancelled", "running"])
    web.stop()


def test_values_logs_metrics_and_file_names_stay_text(lab, web, page):
    name = "<img src=x onerror=alert(1)> #?%.txt"
    job = f"""echo {{v}}; echo '{{"{HOSTILE}": 1}}' >> $LABQ_METRICS; echo in > {{out}}/'{name}'"""
    lab.labq("run", "--name", "a", "-p", f"v={HOSTILE}", "--", job)
    for place, where in [("results", "tbody"), ("results", ".card h2"), ("runs", "tbody")]:
        page.goto(f"{web.url}#view={place}")
        expect(page.locator(where).first).to_contain_text(HOSTILE)
        expect(page.locator("img")).to_have_count(0)
    page.get_by_role("link", name="a.1.0").click()
    for title in ["Log", "Parameters", "Metrics"]:
        expect(card(page, title)).to_contain_text(HOSTILE)
    expect(page.locator("img")).to_have_count(0)
    link = page.get_by_role("link", name=name).get_attribute("href")
    assert web.request(link, Authorization=None).body == b"in\n"
