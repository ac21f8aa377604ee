import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.kit import RULES, Console
from tests.support import tools
from tests.support.waiting import TIMEOUT

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tools.program("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a breach of the content policy, or a request to a second origin."""
    with browser.new_context(locale="en-US") as context:
        page, faults, origins = context.new_page(), [], set()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
    assert (faults, len(origins)) == ([], 1)


@pytest.fixture
def console(proxy):
    proxy.configure({"bank": proxy.bank(transport="http")}, tools=RULES)
    return Console.start(proxy)
