import pytest
from playwright.sync_api import sync_playwright

from tests.console.kit import RULES, Console
from tests.support import tools

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tools.program("chromium"), args=QUIET)


@pytest.fixture
def console(proxy):
    proxy.configure({"bank": proxy.bank(transport="http")}, tools=RULES)
    return Console.start(proxy)
