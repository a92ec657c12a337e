"""The static report: what it does in a browser, and what it keeps to itself."""

import json
import socket

from browser import (
    HOSTILE,
    card,
    column,
    compare_for_a_paper,
    in_browser,
    paper_sweep,
    sort_and_compare,
    sweep,
)
from playwright.sync_api import expect


def report(lab, *options):
    lab.labq("report", "-o", "site", *options)
    assert {path.name for path in (lab.root / "site").iterdir()} == {"index.html"}
    return lab.root / "site/index.html"


@in_browser
def test_it_sorts_and_compares_from_one_file(lab, page):
    sweep(lab, "-p", f"note={HOSTILE}")
    requests = []
    page.on("request", lambda request: requests.append(request.url.partition("#")[0]))
    url = report(lab, "--title", HOSTILE).as_uri()
    page.goto(url)
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    expect(page.locator(".fixed")).to_contain_text("note=</script><img")
    expect(page.locator("img")).to_have_count(0)
    sort_and_compare(page)
    assert set(requests) == {url}

    page.goto("about:blank")
    page.goto(report(lab, "--where", "lr<1", "--by", "lr", "--goal", "max").as_uri())
    expect(column(page, 2)).to_have_text(["0.5", "0.1"])
    page.get_by_label("Each run's").select_option("best value")
    expect(column(page, 4)).to_have_text(["3.5170", "3.1170"])


@in_browser
def test_it_has_tables_for_a_paper_and_opens_as_it_is_told(lab, page):
    paper_sweep(lab)
    page.goto(report(lab).as_uri())
    compare_for_a_paper(page)

    page.goto("about:blank")
    options = ["-m", "val_loss,test_acc", "--at", "test_acc", "--over", "width"]
    page.goto(report(lab, *options).as_uri())
    expect(page.locator(".winner")).to_contain_text("Ranked by test_acc. Best: lr=2")
    expect(column(page, 4)).to_have_text(["12.00 ± 0.00", "11.00 ± 0.00"])
    page.get_by_label("Pool over").select_option("nothing more")
    page.get_by_label("Each run's").select_option("best value")
    page.get_by_role("button", name="Remove test_acc").click()
    page.reload()
    expect(column(page, 5)).to_have_text(["1.000", "1.000", "2.000", "2.000"])

    assert "val_loss" in lab.refusal("report", "-o", "site", "--at", "val_los")
    assert "test_acc" in lab.refusal("report", "-o", "site", "-m", "val_loss,test_ac")


@in_browser
def test_effects_claim_no_more_than_the_runs_show_and_stay_text(lab, page):
    job = f"""echo '{{"{HOSTILE}": {{lr}}{{rep}}, "loss": 1}}' >> $LABQ_METRICS"""
    for lr, model in [(1, "<b>a"), (5, "<img src=x>")]:
        lab.labq("run", "--name", "a", f"-plr={lr}", f"-pmodel={model}", "-r2", "--", job)
    page.goto(report(lab).as_uri())
    effects = card(page, "Which parameters matter")
    expect(effects.locator("h3")).to_have_text(["lr, model100%"])
    expect(effects).to_contain_text("5, <img src=x>")
    expect(effects).to_contain_text("only vary together")
    page.get_by_label("Metric").select_option("loss")
    expect(effects.locator("h3")).to_have_text(["lr, modelunknown"])


def test_its_size_grows_with_the_metrics_and_not_with_their_pairs(lab):
    line = json.dumps({f"val_loss_{number:02}": number for number in range(20)} | {"x": 1})
    lab.labq("run", "-p", "a=1,2", "-p", "b=1,2", "--", f"echo '{line}' >> $LABQ_METRICS")

    def size(metrics):
        names = ",".join(f"val_loss_{number:02}" for number in range(metrics))
        return report(lab, "-m", names).stat().st_size

    small, medium, large = size(4), size(12), size(20)
    assert 0 < large - medium < 1.1 * (medium - small)
    assert "--goal" in lab.refusal("report", "-o", "site", "--at", "x")


def test_it_holds_nothing_private(lab):
    lab.env |= {"WANDB_API_KEY": "looks-secret", "LICENCE": "declared-secret", "MOOD": "plain-env"}
    lab.describe(f"""
        env.secrets = ["LICENCE"]
        [jobs.a]
        command = "sh job.sh {{rep}} --word-of-command"
        reps = 2
        grid.data = ["{lab.root}/left/scans", "{lab.root}/right/scans"]
        [jobs.a.defaults]
        flags = "--init={lab.folder}/weights.pt --as looks-secret --with declared-secret"
        hub_token = "named-secret"
        nested = [["~/nested-folder/x"], "postgres://ada:url-secret@db/x"]
        model = "google/t5-small"
    """)
    job = """
        echo "{\\"loss\\": 1, \\"loss $PWD/../../../..\\": 2}" >> $LABQ_METRICS
        echo "word-of-log in $PWD"; exit $1
    """
    lab.write("job.sh", job)
    lab.labq("run", code=1)
    said = lab.labq("report", "-o", "site").stderr
    assert "data, flags, hub_token" in said
    html = (lab.root / "site/index.html").read_text()
    private = [lab.folder.name, "-secret", "plain-env", "word-of", "nested-folder", "Bearer"]
    assert [text for text in [*private, f'"{socket.gethostname()}"'] if text in html] == []
    for kept in [
        '["…/scans"]',
        '["…/scans (2)"]',
        "--init=…/weights.pt",
        "google/t5-small",
        "1 failed",
    ]:
        assert kept in html


def test_it_needs_metrics_and_replaces_only_a_report(lab):
    assert "LABQ_METRICS" in lab.refusal("report", "-o", "site")
    sweep(lab)
    assert "--where" in lab.refusal("report", "-o", "site", "--where", "lr>99")
    home_page = lab.write("site/index.html", "The lab's home page")
    assert "is no report" in lab.refusal("report", "-o", "site")
    assert home_page.read_text() == "The lab's home page"
