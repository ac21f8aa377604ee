import pytest

from tests.journal.kit import Journals


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def journals(proxy):
    opened = Journals(proxy)
    yield opened
    await opened.close()


@pytest.fixture
async def journal(store, journals):
    """An open journal, on each store in turn."""
    return await journals.open()
