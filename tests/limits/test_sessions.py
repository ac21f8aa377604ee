"""What one caller holds costs no other its sessions or its rate."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.shares import Shares
from mcp_durable.engine.callers import root_caller
from mcp_durable.gateway.http.access import Access
from mcp_durable.gateway.http.responses import HttpError
from tests.delegation.kit import issue
from tests.limits.kit import initialize, ping, serve_with
from tests.support.issuer import Issuer


def open_sessions(client, count, **capabilities):
    return [initialize(client, **capabilities).headers["mcp-session-id"] for _ in range(count)]


def test_a_principal_displaces_only_its_own_unused_sessions(proxy):
    with Issuer() as issuer:
        proxy.configure({}, auth=issuer.auth())
        server = serve_with(proxy, gateway__http__sessions___MOST=32)
        ada, bob, eve = (server.connect(handshake=False, headers=issuer.bearer(each)) for each in ("ada", "bob", "eve"))
        (quiet,), streaming = open_sessions(ada, 1), server.connect(headers=eve.headers)
        flood = open_sessions(eve, 60)
        assert [ping(ada, quiet), ping(eve, streaming.session_id), ping(eve, flood[-1])] == [200] * 3
        assert ping(eve, flood[0]) == 404
        assert ping(bob, open_sessions(bob, 1)[0]) == 200

        while (opened := initialize(bob)).status == 200:
            client = server.connect(handshake=False, headers=bob.headers)
            client.session_id = opened.headers["mcp-session-id"]
            client.listen()
        assert (opened.status, "limit of the server's 32" in json.loads(opened.body)["error"]["message"]) == (429, True)


def test_a_delegate_displaces_neither_its_parent_nor_its_siblings(proxy):
    proxy.configure({})
    server = serve_with(proxy, gateway__http__sessions___MOST=64)
    parent = server.connect(handshake=False)
    greedy, sibling = (server.connect(handshake=False, headers=issue(proxy, to).headers) for to in ("a", "b"))
    (kept,) = open_sessions(parent, 1)
    flood = open_sessions(greedy, 80)
    assert (ping(parent, kept), ping(greedy, flood[0])) == (200, 404)
    open_sessions(parent, 80)
    assert (ping(greedy, flood[-1]), ping(sibling, open_sessions(sibling, 1)[0])) == (200, 200)


def test_large_capabilities_count_as_several_sessions(proxy):
    proxy.configure({})
    client = serve_with(proxy, gateway__http__sessions___MOST=64).connect(handshake=False)
    heavy = open_sessions(client, 8, experimental={"x": [[]] * 500})
    assert (ping(client, heavy[0]), ping(client, heavy[-1])) == (404, 200)


def chain_of(*names):
    paths = ["/" + "/".join(names[: depth + 1]) + "/" for depth in range(len(names))]
    return [Envelope(name, path, "", "", "", 0) for name, path in zip(names, paths, strict=True)]


@given(st.lists(st.sampled_from([("a",), ("b",), ("a", "c"), ("a", "d"), ("a", "c", "e")]), max_size=200))
def test_shares_never_pass_the_total_leave_room_for_a_newcomer_and_are_forgotten(wishes):
    shares, granted = Shares(100), []
    for chain in (chain_of(*names) for names in wishes):
        if shares.room(chain) > 0:
            shares.take(chain)
            granted.append(chain)
    assert len(granted) < 100
    assert shares.room(chain_of("newcomer")) > 0
    for chain in granted:
        shares.give_back(chain)
    assert not shares._held


def test_a_rate_bucket_is_forgotten_only_once_it_is_full_again():
    settings = Settings.model_validate({"rate_limit": {"requests": 1, "per": "1m"}})
    access, spent = Access(None, lambda: settings, "127.0.0.1", None), root_caller("spent")
    with mock.patch("time.monotonic", return_value=0) as clock:
        for caller in (spent, *(root_caller(str(number)) for number in range(20_000))):
            access.spend(caller)
        with pytest.raises(HttpError):
            access.spend(spent)
        clock.return_value = 61
        access.spend(spent)
    assert list(access._buckets) == [spent.envelope.id]
