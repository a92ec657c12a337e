"""The page's chart, address, layout and filter, for one sweep on each kind of target."""

import json
import re

import pytest
from bed import on_slurm
from browser import TRAIN, Web, card, column, in_browser
from harness import until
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

NAN = float("nan")
# The values of `acc` for each replication of each `kind`.
CURVES = {
    "slow": [[0.1, 0.15, 0.2, 0.25], [0.12, 0.2, 0.25, 0.3]],
    "good": [[0.1, 0.6, 0.9, NAN], [0.1, 0.6, 0.8, 0.95]],
    "gone": [[0.1, 0.5, 12, NAN], [0.1, 0.5, 12, NAN]],
    "wild": [[0.1, 0.2, -1e9, NAN], [0.1, 0.2, 0.2, 0.2]],
}


def wide_job(name, extra):
    """A job of four runs, whose table has two parameters and so many more with long values."""
    rows = []
    for rate, suffix in [("0.001", ""), ("NaN", "_2"), ("0.0003", "_2"), ("0.01", "_2")]:
        long = "".join(f", optimizer_{n} = 'adamw_with_warmup{suffix}'" for n in range(extra))
        rows.append(f"{{ learning_rate = '{rate}', batch_size = {128 << len(rows)}{long} }}")
    command = "sh say.sh {learning_rate}"
    return f"[jobs.{name}]\ncommand = '{command}'\nconfigs = [{', '.join(rows)}]"


def run_all_jobs(user, *target):
    for kind, runs in CURVES.items():
        for rep, values in enumerate(runs):
            user.write(f"{kind}{rep}", "".join(json.dumps({"acc": v}) + "\n" for v in values))
    user.write("train.sh", TRAIN)
    user.write("say.sh", """echo '{"loss": '$1'}' >> $LABQ_METRICS""")
    curves = f"""
        [jobs.curves]
        command = "cat {{kind}}{{rep}} > $LABQ_METRICS"
        grid.kind = {list(CURVES)}
        reps = 2
    """
    train = """
        [jobs.train]
        command = "sh train.sh {lr} {width} {rep}"
        grid = { lr = [0.5, 0.1, 9], width = [8, 16], amp = [true] }
        reps = 2
    """
    user.describe("\n".join([curves, train, wide_job("three", 1), wide_job("nine", 7)]))
    user.labq("run", *target)


def visit(page, web, place):
    page.goto("about:blank")
    page.goto(f"{web.url}#{place}")
    expect(page.locator(".tally")).to_contain_text("28 done")


def curves_are_whole_unless_they_blow_up_and_bands_of_two_are_narrow(page, web):
    """W3 and W9."""

    def spans(rows, shapes):
        visit(page, web, f"job=curves&rows={rows}")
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
    _, _, _, band = web.json("/api/curves?job=curves&metric=acc&rows=1")["1"]["points"][-1]
    assert [round(end, 5) for end in band] == [0.25, 0.3]


def a_reload_shows_the_same_view(page, web):
    """W5."""
    visit(page, web, "job=curves")
    page.get_by_label("Job").select_option("train")
    page.get_by_label("Metric").select_option("loss")
    page.get_by_label("Better is").select_option("higher")
    page.get_by_label("Metric").select_option("score")
    page.get_by_role("button", name="Untick all").click()
    expect(page.get_by_text("Tick rows of the table")).to_be_visible()
    page.get_by_label("Draw 0.5 8").check()
    expect(page.locator(".legend li")).to_have_text(["lr=0.5 width=8"])
    page.reload()
    expect(page.get_by_label("Job")).to_have_value("train")
    expect(page.get_by_label("Metric")).to_have_value("score")
    expect(page.locator(".legend li")).to_have_text(["lr=0.5 width=8"])
    page.get_by_label("Metric").select_option("loss")
    expect(page.locator(".winner")).to_contain_text("Best: lr=9")


def filters_are_understood_or_explained(page, web):
    """W8."""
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
    for view, rows_each in [("results", 1), ("runs", 2)]:
        visit(page, web, f"view={view}")
        page.get_by_label("Job").select_option("train")
        expect(page.locator("tbody tr")).to_have_count(6 * rows_each)
        for text, rows, hint in filters:
            page.get_by_label("Filter").fill(text)
            expect(page.locator("tbody tr")).to_have_count(rows * rows_each)
            expect(page.locator(".hints")).to_have_text(re.compile(hint or "^$"))
    page.get_by_label("Filter").fill("")
    page.get_by_label("State").select_option("diverged")
    expect(column(page, 4)).to_contain_text(["lr=9", "lr=9"])


def figures_and_notes_are_in_sight_at_any_width(page, web):
    """W6."""
    for place, wanted in [
        ("job=three", "td.value, td.figure:not(.interval), td.note span"),
        ("job=nine", "td.value, td.figure:not(.interval), td.note span"),
        ("view=runs", "td .badge, td.label, td.prose:not(:empty)"),
    ]:
        visit(page, web, place)
        expect(page.locator("tbody")).to_contain_text("diverged")
        for width in (1280, 800, 360):
            page.set_viewport_size({"width": width, "height": 800})
            cells = page.locator(wanted)
            until(lambda cells=cells: cells.evaluate_all(IN_SIGHT), f"{place} at {width}")


@pytest.mark.parametrize(
    "target",
    ["local", pytest.param("lab", marks=pytest.mark.bed), pytest.param("c", marks=on_slurm)],
)
def test_the_results_of_a_sweep(request, page, target):
    user = (
        request.getfixturevalue("lab")
        if target == "local"
        else request.getfixturevalue("bed").alice
    )
    if target == "lab":
        user.target(["lab1"])
    elif target == "c":
        user.cluster()
    run_all_jobs(user, "--on", target)
    web = Web(user)
    curves_are_whole_unless_they_blow_up_and_bands_of_two_are_narrow(page, web)
    a_reload_shows_the_same_view(page, web)
    filters_are_understood_or_explained(page, web)
    figures_and_notes_are_in_sight_at_any_width(page, web)
    web.stop()
