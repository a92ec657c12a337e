"""The page's results: its address, filter, layout and chart, and its tables for a paper."""

import json
import re

from browser import (
    Web,
    card,
    column,
    compare_for_a_paper,
    in_browser,
    paper_sweep,
    sweep,
)
from harness import GATED, until
from playwright.sync_api import expect

pytestmark = in_browser

# Whether all that matches a selector lies within the closest table or drawing, and the window.
IN_SIGHT = """(all) => all.length > 0 && all.every((element) => {
    const own = element.getBoundingClientRect();
    const frame = element.closest(".scroller, .chart").getBoundingClientRect();
    return own.width > 0 && own.left >= Math.max(frame.left, 0) - 1
        && own.right <= Math.min(frame.right, innerWidth) + 1;
})"""
# The top and the bottom of each shape, as shares of the height of the chart's plot.
SPANS = """(all) => all.map((shape) => {
    const [{ y, height }, whole] = [shape.getBBox(), shape.ownerSVGElement.height.baseVal.value];
    return [y / whole, (y + height) / whole];
})"""


def run_curves(lab, curves):
    """Runs a job `a` with the values of `acc` for each replication of each `kind`."""
    for kind, runs in curves.items():
        for rep, values in enumerate(runs):
            lab.write(f"{kind}{rep}", "".join(json.dumps({"acc": v}) + "\n" for v in values))
    grid = ["-p", f"kind={','.join(curves)}", "-r", "2"]
    lab.labq("run", "--name", "a", *grid, "--", "cat {kind}{rep} > $LABQ_METRICS")


def test_curves_are_whole_unless_they_blow_up_and_bands_of_two_are_narrow(lab, page):
    nan = float("nan")
    curves = {
        "slow": [[0.1, 0.15, 0.2, 0.25], [0.12, 0.2, 0.25, 0.3]],
        "good": [[0.1, 0.6, 0.9, nan], [0.1, 0.6, 0.8, 0.95]],
        "gone": [[0.1, 0.5, 12, nan], [0.1, 0.5, 12, nan]],
        "wild": [[0.1, 0.2, -1e9, nan], [0.1, 0.2, 0.2, 0.2]],
    }
    run_curves(lab, curves)
    web = Web(lab)

    def spans(rows, shapes):
        page.goto("about:blank")
        page.goto(f"{web.url}#rows={rows}")
        expect(page.locator(".chart .curve")).to_have_count(len(rows.split(",")))
        return page.locator(f".chart {shapes}").evaluate_all(SPANS)

    for rows in ("1,2", "1,3"):
        assert all(0 <= top < bottom <= 1 for top, bottom in spans(rows, ".curve"))
    (slow_top, slow_bottom), (_, wild_bottom) = spans("1,4", ".curve")
    assert slow_bottom - slow_top > 0.5 and wild_bottom > 1
    expect(card(page, "acc")).to_contain_text("leaves the chart where it blows up")

    ((top, bottom),) = spans("1", ".band")
    assert 0 < top < bottom < 1
    expect(card(page, "acc")).to_contain_text("its band spans their two values")
    _, _, _, band = web.json("/api/curves?job=a&metric=acc&rows=1")["1"]["points"][-1]
    assert [round(end, 5) for end in band] == [0.25, 0.3]
    web.stop()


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


def test_filters_are_understood_or_explained(lab, web, page):
    sweep(lab, "-p", "amp=true")
    page.goto(web.url)
    expect(page.locator(".tally")).to_contain_text("12 done")
    # Each filter, the number of configurations that it leaves, and its hint.
    filters = [
        ("lr < 0.5", 2, ""),
        ("lr=0.1, 0.5", 4, ""),
        ("lr==0.1", 2, ""),
        ("LR=1e-1, width=8", 1, ""),
        ("0.1 < lr <= 9 and width != 8", 2, ""),
        ("'lr>0.2' amp=TRUE", 4, ""),
        ("rate<1", 6, "there is no “rate”. Try lr, width"),
        ("lr=0.2", 0, "Its values are: 0.1, 0.5, 9."),
        ("lr<small", 6, "< takes one number"),
        ("lr=> 1 width=8", 3, "the signs are"),
        ("lr= width=8", 3, "it has no value"),
        ("lr=9 or lr=0.1", 0, "All terms must hold"),
        ("nonsense", 0, "No row has the text"),
    ]
    for view, rows_each in [("Results", 1), ("Runs", 2)]:
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.locator("tbody tr")).to_have_count(6 * rows_each)
        for text, rows, hint in filters:
            page.get_by_label("Filter").fill(text)
            expect(page.locator("tbody tr")).to_have_count(rows * rows_each)
            expect(page.locator(".hints")).to_have_text(re.compile(hint or "^$"))
    page.get_by_label("Filter").fill("")
    page.get_by_label("State").select_option("diverged")
    expect(column(page, 4)).to_contain_text(["lr=9", "lr=9"])


def test_figures_and_notes_are_in_sight_at_any_width(lab, web, page):
    lab.write("train.sh", """echo '{"loss": '$1'}' >> $LABQ_METRICS""")
    for job, extra in [("three", 1), ("nine", 7)]:
        long = [f"-poptimizer_{n}=adamw_with_warmup" for n in range(extra)]
        for lr, values in [("0.001", long), ("NaN,0.0003", [f"{it}_2" for it in long])]:
            grid = ["-p", f"learning_rate={lr}", "-p", "batch_size=128,256", *values]
            lab.labq("run", "--name", job, *grid, "--", "sh train.sh {learning_rate}")
    page.goto(web.url)
    expect(page.locator(".tally")).to_contain_text("12 done")
    for place, wanted in [
        ("job=three", "td.value, td.figure:not(.interval), td.note span"),
        ("job=nine", "td.value, td.figure:not(.interval), td.note span"),
        ("view=runs", "td .badge, td.label, td.prose:not(:empty)"),
    ]:
        page.goto("about:blank")
        page.goto(f"{web.url}#{place}")
        expect(page.locator("tbody")).to_contain_text("diverged")
        for width in (1280, 800, 360):
            page.set_viewport_size({"width": width, "height": 800})
            cells = page.locator(wanted)
            until(lambda cells=cells: cells.evaluate_all(IN_SIGHT), f"{place} at {width}")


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
