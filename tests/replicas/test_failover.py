"""A synchronous standby takes the primary's place, on a server whose own setting would not wait for it."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.replicas.team import Load, Team
from tests.support.postgres import Postgres, query
from tests.support.waiting import eventually

WAITING_FOR_STANDBY = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.mark.timeout(300)
def test_a_standby_promoted_in_mid_load_runs_nothing_twice_and_loses_no_answered_call(proxy):
    with ExitStack() as servers:
        primary = servers.enter_context(closing(Postgres()))
        primary.set("synchronous_commit", "local")
        standby = servers.enter_context(closing(primary.add_standby()))
        both = primary.url().replace(f":{primary.port}/", f":{primary.port},127.0.0.1:{standby.port}/")
        team = Team(proxy, f"{both}?target_session_attrs=read-write")
        servers.callback(proxy.kill_all)
        load = Load(team.start(2))
        with ThreadPoolExecutor(8) as pool:
            clients = [pool.submit(load.run, seed) for seed in range(8)]
            try:
                load.wait_for_more()
                # The standby falls behind first. Only a commit that waits for it is safe from what follows.
                standby.stop(crash=True)
                eventually(lambda: query(primary.url(), WAITING_FOR_STANDBY))
                primary.kill()
                standby.start()
                standby.promote()
                load.wait_for_more()
            finally:
                load.stopped.set()
            for client in clients:
                client.result()

        eventually(lambda: not proxy.calls("--state", "running"), interval=0.5)
        effects = Counter(effect["arguments"]["ref"] for effect in team.ledger.effects("charge"))
        applied = Counter(call["arguments"]["ref"] for call in proxy.calls() if call["effect"] == "applied")
        assert set(load.told.values()) == {"completed"}
        assert effects == applied == Counter(load.told.keys())
