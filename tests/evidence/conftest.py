import pytest

from tests.support.collector import Collector, Receiver


@pytest.fixture
def backend():
    with Collector() as collector:
        yield collector


@pytest.fixture
def receiver():
    with Receiver() as listening:
        yield listening
