"""The live report and the API's page in Chromium."""

from copy import deepcopy

import pytest
from playwright.sync_api import expect

from support.chromium import launch_chromium, needs_chromium
from support.serving import serving
from support.shop import shop_rows
from tensortide import Client
from tensortide.store.model_file import save_model
from tensortide_services.server.access import Access
from tensortide_services.server.origins import FileOrigin

ODD = '"><script>alert(1)</script> &id=x#{{ 7 * 7 }}/é'

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Fails a test in which a page asks another host for anything, or breaks its policy."""
    requests, messages = [], []

    def open_page(api, path="/", **options):
        page = browser.new_page(**options)
        page.on("request", lambda r: r.url.startswith(api.url) or requests.append(r.url))
        page.on("console", lambda m: "status of 4" in m.text or messages.append(m.text))
        page.goto(api.url + path)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert (requests, messages) == ([], [])


@pytest.fixture
def fresh_api(open_shop, redis_url):
    """It holds only the usual parts."""
    with serving(open_shop(redis_url).origin()) as api:
        yield api


def neighbours(page):
    return page.locator(".ranking").first.locator("li bdi").all_text_contents()


def test_an_incident_leads_to_its_causes_and_a_cause_to_its_neighbours(visit, api, state):
    page = visit(api)
    assert page.locator(".component").count() == 4
    page.locator(".incidents").get_by_role("link", name="2024-01-27").click()
    expect(page.locator("h1")).to_have_text("Incident of Sat 2024-01-27")
    assert "cook1" in page.locator(".anomaly .causes").inner_text()
    page.get_by_role("link", name="boot7").first.click()
    expect(page.locator("h1")).to_have_text("item boot7")
    assert neighbours(page) == Client.from_state(state).similar("item", "boot7").ids
    assert "2024-01-27" in page.locator(".incidents").inner_text()


def test_an_id_can_be_typed(visit, fresh_api, state):
    api = fresh_api
    page, client = visit(api), Client.from_state(state)
    page.get_by_label("Id", exact=True).fill("hiker2")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("h1")).to_have_text("user hiker2")
    assert not any("0-1/vectors" in part for part in api.refresher.current().view.model.held)
    page.get_by_role("link", name="Find its neighbours").click()
    expect(page.locator(".ranking")).to_have_count(3)
    assert neighbours(page) == client.similar("user", "hiker2").ids
    likely = page.locator(".ranking").nth(1).locator("li bdi").all_text_contents()
    assert likely == client.top("item", {"user": "hiker2"}).ids
    page.get_by_label("Id", exact=True).fill("<b>nobody</b>")
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_role("alert")).to_contain_text("has not seen the user '<b>nobody</b>'")


def test_the_report_follows_the_commits(visit, open_shop, redis_url):
    shop = open_shop(redis_url)
    with serving(shop.origin()) as api:
        page = visit(api)
        shop.learn(shop_rows([28]))
        api.wait_for_version(2)
        page.reload()
        assert "Version 2" in page.inner_text("body") and "2024-01-29" in page.inner_text("header")


def test_behind_a_token_ids_stay_text_and_the_api_can_be_tried(visit, state, tmp_path):
    odd = deepcopy(state)
    odd.ids[1][odd.ids[1].index("pan0")] = ODD
    save_model(odd, tmp_path / "odd.npz")
    with serving(FileOrigin(tmp_path / "odd.npz"), Access("0123456789abcdef")) as api:
        login = {"username": "any", "password": "0123456789abcdef"}
        page = visit(api, http_credentials=login, viewport={"width": 375, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.get_by_role("link", name=ODD).first.click()
        expect(page.get_by_label("Id", exact=True)).to_have_value(ODD)
        assert page.locator("script").count() == 0 and len(neighbours(page)) == 10

        page.get_by_role("link", name="API").click()
        top = page.locator("#top")
        top.locator("summary").click()
        assert "Ids to leave out." in top.inner_text()
        top.get_by_label("Request").fill('{"mode": "item", "given": {"user": "cook1"}}')
        top.get_by_role("button", name="Send").click()
        expect(top.get_by_role("status")).to_contain_text('"measure":"score"')
