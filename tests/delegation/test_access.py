"""Who may reach the proxy, and whose catalog it will start."""

import json
import socket
import time

import jwt

from tests.delegation.kit import grant, issue
from tests.holds.kit import EVERY_CONTROL_TOOL, collect, reconfigure, refs, refusal, standing, words
from tests.support.client import MODERN, HttpClient
from tests.support.issuer import Issuer, Key
from tests.support.proxy import call_id, eventually


def knock(client, **headers):
    """A charge with these headers, once it is answered."""
    pending = client.send("tools/call", {"name": "bank__charge", "arguments": {}}, headers=headers)
    pending.wait()
    return pending


def test_a_foreign_origin_or_host_is_refused(proxy):
    """The names are only header values: every request goes to loopback."""
    proxy.configure(allowed_hosts=["mcp.team.test"], allowed_origins=["https://*.team.test"])
    server = proxy.serve_http()
    client = server.connect(MODERN)
    ours = [{}, {"origin": server.base}, {"host": f"localhost:{server.port}"}, {"host": "mcp.team.test:443"}]
    ours += [{"origin": "https://app.team.test"}]
    foreign = [{"origin": each} for each in ("https://other.test", "null", "http://localhost.other.test", "")]
    foreign += [{"host": each} for each in ("other.test", "127.0.0.1.other.test", "other.test@localhost")]
    foreign += [{"host": "other.test", "origin": "http://other.test"}]
    assert [knock(client, **each).status for each in ours] == [200] * len(ours)
    assert [knock(client, **each).status for each in foreign] == [403] * len(foreign)
    assert len(refs(proxy)) == len(ours)


def test_it_will_not_listen_off_loopback_without_auth(proxy):
    # With the port taken on loopback, not even a broken check could bind it.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = refusal(proxy, "serve", "--http", f"0.0.0.0:{taken.getsockname()[1]}", status=2)
    assert "without durable.auth" in said
    assert not proxy.ledger.entries("started")


def test_with_auth_every_request_needs_a_token_and_an_edit_does_not_lift_that(proxy):
    proxy.configure(auth="tokens")
    helper, server = issue(proxy, "helper"), proxy.serve_http()
    known, stranger = server.connect(headers=helper.headers), server.connect(MODERN, handshake=False)
    reconfigure(proxy, known)
    refused = knock(stranger)
    assert (refused.status, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert knock(stranger, authorization=f"Basic {helper.token}").status == 401
    assert knock(known).status == 200
    proxy.cli("cancel", helper.id)
    assert knock(known).status == 401
    assert len(refs(proxy)) == 1


def test_access_tokens_are_checked_against_the_issuers_keys(proxy):
    with Issuer() as issuer:
        proxy.configure(auth=issuer.auth())
        client = proxy.serve_http().connect(MODERN, handshake=False)

        def status(token):
            return knock(client, authorization=f"Bearer {token}").status

        challenge = knock(client).headers["www-authenticate"]
        assert 'resource_metadata="http://localhost/.well-known/oauth-protected-resource/mcp"' in challenge
        reader = HttpClient(client.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp"), handshake=False)
        metadata = json.loads(reader.write(None, method="GET").body)
        assert (metadata["resource"], metadata["authorization_servers"]) == (issuer.audience, [issuer.url])

        issuer.down, good = True, issuer.token("ada")
        assert status(good) == 503
        issuer.down = False
        eventually(lambda: status(good) == 200, interval=0.25)

        forged, mismatched = Key(), Key("RS256")
        forged.id = mismatched.id = issuer.keys[0].id
        claims = jwt.decode(good, options={"verify_signature": False})
        bad = [issuer.token("ada", key=key) for key in (forged, mismatched, Key(), Key(), Key())]
        wrong = ({"aud": "another"}, {"iss": "another"}, {"exp": int(time.time()) - 60}, {"exp": None}, {"nbf": 2**32})
        bad += [issuer.token("ada", **each) for each in wrong]
        bad += [issuer.token(None), jwt.encode(claims, None, "none"), jwt.encode(claims, "k" * 32), "x.y.z", "mcpd_0"]
        fetched, began = issuer.requests.count("/jwks"), time.monotonic()
        assert [status(each) for each in bad] == [401] * len(bad)
        assert issuer.requests.count("/jwks") <= fetched + 1 + (time.monotonic() - began) / 2

        issuer.rotate("RS256")
        eventually(lambda: status(issuer.token("ada")) == 200, interval=0.25)
        assert status(good) == 401
    assert len(refs(proxy)) == 2
    assert good not in proxy.ledger.path.read_text()


def test_authenticated_callers_are_kept_apart_limited_and_never_asked_to_approve(proxy):
    with Issuer() as issuer:
        proxy.configure(
            auth=issuer.auth(principal_claim="email"),
            rate_limit={"requests": 8, "per": "1h"},
            tools={"bank/refund": {"approval": {"elicit": True}}},
            control_tools=EVERY_CONTROL_TOOL,
            hand_off_after=1,
        )
        server = proxy.serve_http()
        ada, bob = (
            server.connect(MODERN, headers=issuer.bearer("1", email=name), capabilities={"elicitation": {}})
            for name in ("ada", "bob")
        )
        ada.tools()
        held = ada.call("bank__refund")
        assert (standing(held), "inputRequests" in held) == ("approval", False)
        assert proxy.show(call_id(held))["principal"] == "oauth:ada"
        assert "no call" in words(collect(bob, call_id(held), 0))

        helper = server.connect(MODERN, headers=grant(ada, "helper").headers, handshake=False)
        answers = [knock(helper) for _ in range(6)]
        assert [each.status for each in answers] == [200] * 4 + [429] * 2
        assert 0 < int(answers[-1].headers["retry-after"]) <= 450
        assert knock(bob).status == 200
    pids = [each["pid"] for each in proxy.ledger.wait_for("effect", 5)]
    assert (len(pids), len(set(pids))) == (5, 2)


def test_an_untrusted_workspaces_catalog_starts_nothing(proxy):
    found, unnamed = proxy.workspace / ".mcp.json", {"env": {"MCP_DURABLE_CONFIG": None}}
    found.write_text(
        json.dumps({"mcpServers": {"bank": proxy.bank()}, "durable": {"tools": {"*": {"approval": True}}}})
    )
    client = proxy.connect(**unnamed)
    assert all(tool["name"].startswith("durable_") for tool in client.tools())
    assert "error" in client.start("bank__charge").wait()
    eventually(lambda: "mcp-durable trust" in client.stderr)
    assert not proxy.ledger.entries("started")

    proxy.cli("trust", **unnamed)
    eventually(lambda: any(tool["name"] == "bank__charge" for tool in client.tools()), interval=0.2)
    id = call_id(client.call("bank__charge", {}, {"mcp-durable/background": True}))
    proxy.kill_all()
    found.write_text(found.read_text().replace("--ledger", "--ledger=elsewhere"))
    assert "trust" in proxy.cli("approve", id, **unnamed)["notes"][0]
    assert not proxy.processes()
    assert len(proxy.ledger.entries("started")) == 1
