import pytest

from tests.console.kit import RULES, Console


@pytest.fixture
def console(proxy):
    proxy.configure({"bank": proxy.bank(transport="http")}, tools=RULES)
    return Console.start(proxy)
