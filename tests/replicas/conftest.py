import pytest

from tests.replicas.team import Team


@pytest.fixture
def team(proxy, database):
    team = Team(proxy, database)
    yield team
    proxy.kill_all()  # before the database goes
