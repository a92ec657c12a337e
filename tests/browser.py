"""A running `labq web`, one headless Chromium for all tests, and a sweep for them to look at."""

import http.client
import json
import re
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
from harness import PATIENCE, unavailable, until
from playwright.sync_api import expect, sync_playwright

in_browser = pytest.mark.xdist_group("browser")

# The last loss is `lr + width / 1000 + rep / 100`, and with lr=9 the second replication diverges.
TRAIN = """
    for step in 1 2 3 4; do
        loss=$(awk "BEGIN { print $1 + $2 / 1000 + $3 / 100 + 4 - $step }")
        [ "$1 $3" = "9 1" ] && [ $step -gt 2 ] && loss=NaN
        echo "{\\"step\\": $step, \\"loss\\": $loss, \\"score\\": $2}" >> "$LABQ_METRICS"
    done
"""
HOSTILE = "</script><img/src=x/onerror=alert(1)>"


def sweep(lab, *options):
    lab.write("train.sh", TRAIN)
    grid = ["-p", "lr=0.5,0.1,9", "-p", "width=8,16", "-r", "2", *options]
    lab.labq("run", "--name", "train", *grid, "--", "sh train.sh {lr} {width} {rep}")


def paper_sweep(lab):
    """At step 2, where `val_loss` is best, lr=1 has the better loss and the worse accuracy."""
    train = """
        say() { echo "{\\"step\\": $1, \\"val_loss\\": $2, \\"test_acc\\": $3}" >> $LABQ_METRICS; }
        say 1 9 10
        say 2 $1 $((50 + 10 * $1 + $2 + $3))
        say 3 1$1 $((85 + 5 * $1))
    """
    lab.write("train.sh", train)
    grid = ["-p", "lr=1,2", "-p", "width=2,4", "-r", "2"]
    lab.labq("run", "--name", "paper", *grid, "--", "sh train.sh {lr} {width} {rep}")


class Web:
    def __init__(self, lab):
        self.process = lab.start("web", "--port", "0")
        printed = until(lambda: re.match(r"(http://\S+)\n", self.process.output.read_text()))
        self.url = printed[1]
        self.port = urlsplit(self.url).port
        self.token = parse_qs(urlsplit(self.url).query)["token"][0]
        until(lambda: self.json("/api/overview")["edition"], "the first picture")

    def request(self, path, method="GET", **headers):
        """Sends the path as it is. A header that is `None` is left out."""
        usual = {"Host": f"127.0.0.1:{self.port}", "Authorization": f"Bearer {self.token}"}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.putrequest(method, path, skip_host=True)
        for name, value in {**usual, **headers}.items():
            if value is not None:
                connection.putheader(name, value)
        connection.endheaders()
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def json(self, path):
        response = self.request(path)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def wait_for_run(self, run, condition):
        until(lambda: condition(self.json(f"/api/runs/{run}")["run"]), f"news of {run}")

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def web(lab):
    server = Web(lab)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unavailable("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(chromium):
    """An exception, a breach of the page's policy or a request to elsewhere fails the test."""
    faults = []

    def check_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:")):
            faults.append(request.url)

    with chromium.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", check_message)
        page.on("request", check_request)
        yield page
    assert faults == []


def card(page, title):
    return page.get_by_role("region", name=title)


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})")


def sort_and_compare(page):
    """What the page and the report must both do with `sweep`."""
    expect(page.locator(".winner")).to_contain_text(
        "Best: lr=0.1 width=8, ahead of lr=0.1 width=16"
    )
    expect(column(page, 2)).to_have_text(["0.1", "0.1", "0.5", "0.5", "9", "9"])
    expect(column(page, 5).first).to_have_text("0.1130")
    expect(page.locator("tbody tr").last).to_contain_text("1 diverged")

    page.get_by_role("button", name="width").click()
    expect(column(page, 3)).to_have_text(["8"] * 3 + ["16"] * 3)
    page.get_by_role("button", name="width").click()
    expect(column(page, 3)).to_have_text(["16"] * 3 + ["8"] * 3)

    expect(page.locator(".chart .curve")).to_have_count(6)
    expect(page.locator(".chart .cross")).to_have_count(2)
    page.get_by_role("button", name="Untick all").click()
    expect(page.locator(".chart")).to_have_count(0)
    page.get_by_label("Draw 0.5 8").check()
    page.get_by_label("Draw 9 16").check()
    legend = ["lr=0.5 width=8", re.compile("lr=9 width=16.*1 diverged")]
    expect(page.locator(".legend li")).to_have_text(legend)
    expect(page.locator(".chart .band")).to_have_count(2)
    page.locator(".chart").hover(position={"x": 70, "y": 99})
    expect(page.locator(".tip")).to_contain_text("lr=0.5 width=83.513")

    page.reload()
    expect(page.locator(".legend li")).to_have_text(legend)
    page.get_by_label("Filter").fill("lr<1 width=16")
    expect(column(page, 2)).to_have_text(["0.1", "0.5"])
    page.get_by_label("Group by").select_option("width")
    page.get_by_label("Metric").select_option("score")
    expect(page.locator(".winner")).to_contain_text("Best: width=16, ahead of width=8 by 8")
    expect(column(page, 3)).to_have_text(["6", "6"])

    page.set_viewport_size({"width": 360, "height": 700})
    until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360, "a narrow page")


def compare_for_a_paper(page):
    """What the page and the report must both do with `paper_sweep`."""
    effects = card(page, "Which parameters matter")
    expect(page.get_by_label("Metric")).to_have_value("val_loss")
    page.get_by_label("Metric").select_option("test_acc")
    expect(page.locator(".winner")).to_contain_text("Best: lr=2")
    expect(effects.locator("h3")).to_have_text(["lr100%", "width0%"])

    page.get_by_label("Each run's").select_option("value at best val_loss")
    expect(page.locator(".winner")).to_contain_text("Ranked by val_loss. Best: lr=1")
    expect(column(page, 5)).to_have_text(["62.50", "64.50", "72.50", "74.50"])
    # The sums of squares are 200 for lr, 8 for width, and 2 for the replications.
    expect(effects.locator("h3")).to_have_text(["lr95%", "width4%"])
    expect(effects.locator("li b")).to_have_text(["63.50", "73.50", "67.50", "69.50"])

    page.get_by_label("Pool over").select_option("width")
    page.get_by_label("Add column").select_option("val_loss")
    cells = ["", "1", "4", "63.50 ± 1.29", "1.000 ± 0.000", "best"]
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(cells)
    page.reload()
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(cells)
    expect(card(page, "groups")).to_contain_text("Pooled over width")
    page.get_by_role("button", name="Remove val_loss").click()
    expect(column(page, 4)).to_have_text(["63.50", "73.50"])
