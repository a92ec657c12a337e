"""The page's results: its address, and its tables for a paper."""

from browser import (
    card,
    column,
    compare_for_a_paper,
    in_browser,
    paper_sweep,
)
from harness import GATED
from playwright.sync_api import expect
from searching import describe

pytestmark = in_browser


def test_a_reload_shows_the_same_job_metric_and_directions(lab, web, page):
    job = """echo '{"x": {v}, "y": {v}}' >> $LABQ_METRICS"""
    lab.labq("run", "--name", "b", "-p", "v=1,2", "--", job)
    page.goto(web.url)
    page.get_by_label("Better is").select_option("higher")
    expect(page.locator(".winner")).to_contain_text("Best: v=2")

    lab.labq("run", "--name", "a", "-p", "v=7,8", "--", job)
    lab.labq(
        "run", "--name", "b", "-p", "v=1,2", "-r", "2", "--", job.replace('"y"', '"m": 1, "y"')
    )
    expect(page.locator(".tally")).to_contain_text("6 done")
    page.reload()
    expect(page.get_by_label("Job")).to_have_value("b")
    expect(page.get_by_label("Metric")).to_have_value("x")

    page.get_by_label("Metric").select_option("y")
    expect(page.get_by_label("Better is")).to_have_value("")
    page.get_by_label("Better is").select_option("lower")
    page.get_by_label("Metric").select_option("x")
    page.reload()
    expect(page.get_by_label("Better is")).to_have_value("max")

    page.goto(f"{web.url}#job=gone&rows=1")
    expect(page.locator("main")).to_contain_text("No run of gone has metrics")
    page.get_by_label("Job").select_option("a")
    expect(page.locator(".legend li")).to_have_text(["v=7", "v=8"])


def test_tables_for_a_paper_and_effects(lab, web, page):
    paper_sweep(lab)
    page.goto(web.url)
    expect(page.locator(".tally")).to_contain_text("8 done")
    compare_for_a_paper(page)

    ours = web.json("/api/results?job=paper&metric=test_acc&at=val_loss&over=width")["rows"]
    theirs = lab.json("results", "-m", "test_acc", "--at", "val_loss", "--over", "width")["rows"]
    assert [(r["n"], r["mean"]) for r in ours] == [(r["n"], r["mean"]) for r in theirs] != []

    page.get_by_label("Metric").select_option("val_loss")
    page.get_by_label("Better is").select_option("higher")
    page.get_by_label("Metric").select_option("test_acc")
    expect(card(page, "groups")).to_contain_text("where its val_loss was highest")
    expect(column(page, 4)).to_have_text(["95.00", "90.00"])


def test_cancelled_runs_count_on_request(lab, web, page):
    job = f"""echo '{{"loss": 2}}' >> $LABQ_METRICS; {GATED}"""
    lab.labq("run", "--name", "a", "-p", "v=1", "--detach", "--", job)
    lab.started(1)
    lab.labq("cancel", "a")
    page.goto(web.url)
    expect(page.locator("td.note")).to_have_text("1 cancelled")
    expect(column(page, 4)).to_have_text("–")  # noqa: RUF001
    page.get_by_label("Count cancelled runs").check()
    expect(column(page, 4)).to_have_text("2.000")
    expect(page.locator(".chart .curve")).to_have_count(1)


def test_a_search_shows_its_best_so_far_and_each_parameter(lab, web, page):
    describe(lab, "budget = 8, stop_early = true")
    lab.labq("run", "-j1")
    lab.labq("report", "-o", "report")
    stopped = lab.states().count("stopped")
    for address in (web.url, (lab.root / "report/index.html").as_uri()):
        page.goto(address)
        expect(page.locator(".tally")).to_contain_text(f"{stopped} stopped")
        expect(page.locator(".winner")).to_contain_text("flatters it")
        search = card(page, "The search")
        expect(search.locator(".legend li")).to_have_text(["done", "stopped", "best so far"])
        for name in ("configuration", "x", "kind"):
            dots = search.get_by_role("img", name=f"loss by {name}").locator("path.faint")
            assert dots.get_attribute("d").count("M") == stopped
