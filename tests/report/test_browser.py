"""The report in Chromium."""

import pytest

from support.chromium import launch_chromium, needs_chromium
from support.traffic import Traffic
from tensortide.report.page import write_report

ODD_IDS = [
    "<script>document.title = 'changed'</script>",
    '"><b id="made">bold</b>',
    "</style>{{ 7 * 7 }}&amp;",
    "  two  spaces \u202e and שלום 😀",
    "w" * 1000,
]

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    traffic = Traffic("1h", modes=["<i>user</i>", "page"]).run(24 * 8)
    traffic.send(traffic.visits(300).move(180, range(20, 26), [17]))
    users = traffic.run(3).state.ids[0]
    for number, name in enumerate([*ODD_IDS, "nul\0\n"], 20):
        users[users.index(f"u{number}")] = name
    users[users.index("u0")] = ODD_IDS[-1] + "0"
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(traffic.state, path, "</title><u>Visits</u>")
    return path


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, report):
    """Fails a test in which the page asks for anything or logs a complaint."""
    with browser.new_page() as page:
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(report.as_uri())
        yield page
    assert (requests, messages) == ([report.as_uri()], [])


def test_every_component_has_a_card_with_its_charts_drawn(page):
    cards = page.locator(".component").all()
    assert len(cards) == 4
    for card in cards:
        assert card.locator("polyline").bounding_box()["width"] > 200
        assert card.get_by_role("img", name="Hour of day").locator("i").count() == 24
    assert page.get_by_role("img", name="Fit of each window").bounding_box()["height"] > 40


def test_a_marker_leads_to_its_anomaly_and_causes(page):
    page.locator(".pin").first.click()
    text = page.locator(".anomaly:target").inner_text()
    assert "2024-01-09" in text and "Unusual mix" in text and "p17" in text


def test_ids_and_names_stay_text(page):
    shown = page.locator("#anomaly-1 bdi").all_text_contents()
    assert {*ODD_IDS, r"nul\x00\n", "<i>user</i>"} <= set(shown)
    assert page.title().startswith("</title><u>Visits</u>")
    assert page.locator("script, u, #made").count() == 0


@pytest.mark.parametrize("width", [375, 900, 1600])
def test_nothing_is_wider_than_the_window(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
