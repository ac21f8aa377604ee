"""An edited setting reloads, or its worker says that it needs a restart."""

import base64
import json
import re

import pytest

from mcp_durable.catalog import restarts
from mcp_durable.catalog.settings import Settings
from receipts.keys import new_private_key
from tests.evidence.kit import BACKGROUND, DOCS, charge
from tests.evidence.test_webhooks import signed_with
from tests.support.collector import Receiver
from tests.support.postgres import query
from tests.support.protocol import MODERN
from tests.support.proxy import call_meta, eventually

APPROVAL = {"bank/charge": {"approval": True}}


def needs_restart(proxy):
    return [each["needs_restart"] for each in proxy.workspaces()]


def test_every_setting_is_known_to_reload_or_to_need_a_restart():
    assert sorted([*restarts.RELOADS, *restarts.NEEDS_RESTART]) == sorted(Settings.model_fields)
    listed = (DOCS / "catalog.md").read_text().partition("are the exception:\n\n")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", listed)) == restarts.NEEDS_RESTART


@pytest.mark.parametrize(
    ("before", "after", "needs_one"),
    [
        ("postgresql://me:old@db/j", "postgresql://me:new@db/j", False),
        ("postgresql://me@db/j", "postgresql://me:new@db/j", False),
        ("postgresql://db/j?password=old&user=me", "postgresql://db/j?password=new&user=me", False),
        (None, "sqlite", False),
        ("postgresql://me:old@db/j", "postgresql://you:old@db/j", True),
        ("postgresql://db:5432/j", "postgresql://db:5433/j", True),
        ("postgresql://me:old@db/j", None, True),
    ],
)
def test_of_the_store_only_the_password_reloads(before, after, needs_one):
    assert restarts.awaiting_restart(Settings(store=before), Settings(store=after)) == ("store",) * needs_one


def test_a_server_takes_up_a_rate_limit_and_says_what_it_has_not(proxy):
    server = proxy.serve_http()
    client = server.connect(MODERN)
    proxy.configure(rate_limit={"requests": 1, "per": "1h"}, auth="tokens", max_frame_size="1MB")
    eventually(lambda: needs_restart(proxy) == [["max_frame_size", "auth"]], interval=0.2)
    assert "durable.max_frame_size, durable.auth needs a restart" in server.stderr
    assert "durable.max_frame_size, durable.auth needs a restart" in proxy.run("status").stdout
    client.tools()
    refused = client.send("tools/list")
    assert ("accepted earlier still stands" in refused.wait()["error"]["message"], refused.status) == (True, 429)

    proxy.configure()
    eventually(lambda: needs_restart(proxy) == [[]], interval=0.2)
    client.tools()


def test_a_shared_worker_takes_up_each_catalogs_own_webhooks(proxy):
    other = proxy.configure().rename(proxy.root / "other.json")
    proxy.configure()
    first, edited = proxy.connect(env={"MCP_DURABLE_CONFIG": other}), proxy.connect()
    with Receiver() as receiver:
        hook = {"url": receiver.url, "secret": "hush"}
        proxy.configure(webhooks=[hook], receipts_key="elsewhere.pem")
        charge(first, "not told")
        receiver.wait_for("call.ended", told := charge(edited, "told"))
        eventually(lambda: needs_restart(proxy) == [[], ["receipts_key"]], interval=0.2)
        eventually(lambda: "Run `mcp-durable stop`" in edited.stderr)
        assert (len(proxy.workers()), "needs a restart" in first.stderr) == (1, False)

        proxy.configure(webhooks=[{**hook, "secret": "whsec_hush!"}])
        assert "not base64" in json.dumps(edited.call("bank__charge", {"ref": "could not be told"}))
        proxy.configure()
        charge(edited, "no longer told")
        proxy.cli("stop")
        assert [each["data"]["id"] for each in receiver.notices()] == [told]
    assert len(proxy.ledger.effects()) == 3


def test_a_held_call_outlasts_the_rotation_of_every_secret(proxy, postgres, database):
    bank, key, role = proxy.bank(transport="http"), proxy.root / "receipts.pem", database.rpartition("/")[2]
    query(database, f"CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}")

    def rotate(secret):
        query(database, f"ALTER ROLE {role} PASSWORD '{secret}'")
        key.write_bytes(new_private_key())
        proxy.configure(
            {"bank": {**bank, "headers": {"Authorization": f"Bearer {secret}"}}},
            store=database.replace(f"durable:{postgres.password}", f"{role}:{secret}"),
            webhooks=[{"url": receiver.url, "secret": secret}],
            receipts_key=str(key),
            tools=APPROVAL,
        )

    with Receiver() as receiver:
        rotate("old-secret")
        client = proxy.serve_http().connect(MODERN)
        receiver.wait_for("call.held", held := charge(client, meta=BACKGROUND))
        rotate("new-secret")
        client.tools()
        query(database, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", [role])
        proxy.cli("approve", held)
        receiver.wait_for("call.ended", held)
        assert [signed_with(post, "new-secret") for post in receiver.taken[:: len(receiver.taken) - 1]] == [False, True]

    assert call_meta(client.call("durable_wait", {"call_id": held}))["state"] == "completed"
    [sent] = proxy.ledger.entries("received", tool="charge")
    assert (sent["headers"]["authorization"], needs_restart(proxy)) == ("Bearer new-secret", [[]])
    receipts = [json.loads(line) for line in proxy.run("receipts", "export").stdout.splitlines()]
    assert [json.loads(base64.b64decode(each["payload"]))["kind"] for each in receipts].count("call") == 1
    proxy.kill_all()  # before the database goes
