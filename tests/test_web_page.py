"""The live page, in headless Chromium."""

import os
import re

from browser import HOSTILE, Web, card, column, in_browser, sort_and_compare, sweep
from harness import CHECKOUT, GATED, until
from playwright.sync_api import expect

pytestmark = in_browser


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

    page.get_by_role("link", name="Results").click()
    expect(page.locator(".winner")).to_contain_text("Best: width=8")

    web.stop()
    expect(page.locator(".notice")).to_contain_text("does not answer")
    expect(page.locator(".winner")).to_contain_text("Best: width=8")


def test_many_rows_come_in_pages_and_any_value_is_drawn(lab, web, page):
    odd = ["1e308", "-1e308", "1e-320", "0", "NaN", "Infinity"]
    values = ",".join([*odd, *map(str, range(1, 55))])
    job = """echo '{"step": 1, "x": 1}' >> $LABQ_METRICS; echo '{"x":' {v} '}' >> $LABQ_METRICS"""
    lab.labq("run", "--name", "a", "-p", f"v={values}", "--", job)
    page.goto(f"{web.url}#rows=1,2,3,4,5,6")
    expect(page.locator(".tally")).to_contain_text("60 done")
    expect(page.locator("footer")).to_contain_text("50 of 60")
    page.get_by_role("button", name="Next").click()
    expect(column(page, 2)).to_have_count(10)
    expect(page.locator("td.note").last).to_have_text("1 diverged")
    for is_log in (True, False):
        page.get_by_label("Log axis").set_checked(is_log)
        expect(page.locator(".chart .curve")).to_have_count(6)
        expect(page.locator(".chart .cross")).to_have_count(2)


def test_a_run_from_the_end_of_the_list_opens_at_its_top(lab, web, page):
    lab.labq("run", "--name", "a", "-p", "n=1..30", "--", "seq 100 {n}00")
    page.set_viewport_size({"width": 390, "height": 600})
    page.goto(f"{web.url}#view=runs")
    page.get_by_role("link", name="a.30.0").click()
    expect(page.locator("main")).to_contain_text("Verdict")
    expect(page.get_by_role("link", name="Results")).to_be_in_viewport()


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


def test_a_runs_image_is_shown_its_model_saved_and_its_script_not_run(lab, web, page):
    lab.write("page.html", "<script>document.title = 'ran'</script>")
    page.screenshot(path=lab.root / "plot.png")
    job = r"cp page.html plot.png {out}; printf '\0weights' > {out}/model.pt"
    lab.labq("run", "--name", "a", "--", job)
    page.goto(f"{web.url}#view=run&id=a.1.0")

    def opened(name):
        with page.expect_popup() as popup:
            page.get_by_role("link", name=name).click()
        return popup.value

    expect(opened("plot.png").locator("img")).to_have_js_property("naturalWidth", 1280)
    markup = opened("page.html")
    expect(markup.locator("body")).to_contain_text("<script>")
    assert markup.title() != "ran"
    with page.expect_download() as download:
        page.get_by_role("link", name="model.pt").click()
    assert download.value.suggested_filename == "model.pt"
    assert download.value.path().read_bytes() == b"\0weights"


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
