"""Logging in, refreshing and logging out, against an authorization server with rotating refresh tokens."""

import asyncio
import json
import re
import shlex
import socket
import stat
import sys
import threading
import urllib.request
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from mcp_durable.core.errors import DurableError
from mcp_durable.upstream.contract import LoginRequired, NotTaken, TokenRenewed
from mcp_durable.upstream.logins.credentials import Credentials
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.upstream.logins.terminal import log_in
from mcp_durable.upstream.logins.tokens import StoredLogin, TokenFile
from tests.holds.kit import words
from tests.support.authorization_server import AuthorizationServer
from tests.support.proxy import free_port
from tests.upstream.kit import call, outcome, until

pytestmark = pytest.mark.anyio

WHOAMI = {"name": "whoami"}


@pytest.fixture
def issuer():
    with AuthorizationServer() as server:
        yield server


@pytest.fixture
def wiki(world, issuer):
    return world.entry(name="wiki", transport="http", url=issuer.url)


async def login(world, entry, scopes=()):
    def show(url):
        threading.Thread(target=lambda: urllib.request.urlopen(url).close()).start()

    return await log_in(Logins(world.proxy.home), entry, "local:", show=show, more_scopes=scopes, patience=30)


def let_time_pass(world, entry):
    file = TokenFile(world.proxy.home, entry, "local:")
    file.write(StoredLogin(file.read().tokens | {"issued_at": 1, "expires_at": 2}))


async def test_a_running_worker_picks_up_a_login_and_a_logout(world, issuer, wiki, with_a_browser):
    upstream = world.pool().get(wiki, principal="local:/some/workspace")
    with pytest.raises(LoginRequired, match=r"run mcp-durable login wiki$"):
        await upstream.ready()
    world.proxy.configure({"wiki": {"url": issuer.url}})
    report = world.proxy.cli("login", "wiki", env=with_a_browser)
    assert report == {"server": "wiki", "principal": None, "logged_in": True, "scopes": ["bank"]}
    assert "result" in await upstream.ask("tools/call", WHOAMI)
    assert world.ear.heard("tools/list_changed")
    tokens = world.proxy.home / "tokens"
    assert {stat.S_IMODE(path.stat().st_mode) for path in tokens.iterdir()} == {0o600}
    assert stat.S_IMODE(tokens.stat().st_mode) == 0o700

    assert world.proxy.cli("login", "--logout", "--url", issuer.url)["revoked"]
    assert issuer.grants[0].ended
    assert not list(tokens.glob("*.json"))
    assert isinstance(await outcome(call(upstream, "whoami")), LoginRequired)
    assert issuer.calls == ["ada"]


@pytest.mark.parametrize("failed_before", [False, True])
async def test_a_refusal_that_predates_the_login_is_not_the_answer(world, wiki, monkeypatch, failed_before):
    refused, held, release = Credentials.refused, asyncio.Event(), asyncio.Event()

    async def slowly(*arguments):
        error = await refused(*arguments)
        held.set()
        await release.wait()
        return error

    upstream = world.pool().get(wiki, principal="local:")
    if failed_before:
        with pytest.raises(LoginRequired):
            await upstream.ready()
    monkeypatch.setattr(Credentials, "refused", slowly)
    await until(held.is_set)
    await login(world, wiki)
    asyncio.get_running_loop().call_soon(release.set)
    assert "result" in await upstream.ask("tools/call", WHOAMI)


async def test_no_browser_prints_the_address_and_a_declined_login_is_a_refusal(world, issuer):
    issuer.declines = True
    command = [sys.executable, "-m", "mcp_durable", "login", "--url", issuer.url, "--no-browser"]
    process, output = world.proxy.spawn(command, {"MCP_DURABLE_CONFIG": None})
    await until(lambda: "/authorize?" in output.read_text() or process.poll() is not None)
    urllib.request.urlopen(output.read_text().split()[-1]).close()
    assert process.wait(30) == 1
    assert "access_denied" in output.read_text()


@pytest.mark.parametrize(
    ("name", "words"), [("nope", "with a URL: keyed"), ("bank", "local command"), ("keyed", "does not use OAuth")]
)
def test_a_server_that_takes_no_login_is_explained(proxy, name, words):
    keyed = {"url": f"http://127.0.0.1:{free_port()}/mcp", "headers": {"Authorization": "Bearer k"}}
    proxy.configure({"bank": proxy.bank(), "keyed": keyed})
    assert words in proxy.cli("login", name, status=2)["error"]["message"]


async def test_the_local_user_has_one_login_in_every_workspace(world, issuer, wiki):
    await login(world, wiki)
    pool = world.pool()
    for principal in ("local:/a", "local:/b"):
        await pool.get(wiki, principal=principal).ask("tools/call", WHOAMI)
    assert issuer.calls == ["ada", "ada"]


RACER = """
import asyncio, pathlib, sys
from mcp_durable.catalog.model import ServerEntry
from mcp_durable.upstream.logins.credentials import Credentials
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.wire import sdk
async def main():
    logins = Logins(pathlib.Path(sys.argv[1]))
    credentials = Credentials(logins, ServerEntry("w", "w", "http", url=sys.argv[2]), "local:")
    print("set", flush=True)
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.005)
    print(*await asyncio.gather(*(credentials.token() for _ in range(5))))
asyncio.run(main())
"""


async def test_racing_processes_refresh_once(world, issuer, wiki):
    await login(world, wiki)
    let_time_pass(world, wiki)
    issuer.refresh_delay = 0.5
    racers = [world.proxy.spawn([sys.executable, "-c", RACER, world.proxy.home, issuer.url]) for _ in range(3)]
    await until(lambda: all(output.read_text() for _, output in racers))
    (world.proxy.workspace / "go").touch()
    assert [process.wait(30) for process, _ in racers] == [0, 0, 0]
    tokens = [token for _, output in racers for token in output.read_text().split()[1:]]
    assert tokens == [list(issuer.access_tokens)[-1]] * 15
    assert (issuer.refreshes, issuer.reuses) == (1, 0)


async def test_a_cancel_during_a_refresh_does_not_lose_the_rotated_token(world, issuer, wiki):
    await login(world, wiki)
    upstream = await world.ready(wiki)
    let_time_pass(world, wiki)
    issuer.may_refresh.clear()
    exchange = call(upstream, "whoami")
    await until(lambda: issuer.refreshes)
    exchange.cancel("never mind")
    issuer.may_refresh.set()
    assert isinstance(await outcome(exchange), NotTaken)
    assert "result" in await outcome(call(upstream, "whoami"))
    assert (issuer.calls, issuer.refreshes, issuer.reuses) == (["ada"], 1, 0)


async def test_a_token_that_dies_early_is_replaced_and_the_caller_decides(world, issuer, wiki):
    await login(world, wiki)
    upstream = await world.ready(wiki)
    issuer.access_tokens.clear()
    assert isinstance(await outcome(call(upstream, "whoami")), TokenRenewed)
    assert not issuer.calls
    assert "result" in await outcome(call(upstream, "whoami"))
    issuer.access_tokens.clear()
    assert "result" in await upstream.ask("tools/call", WHOAMI)
    issuer.access_tokens.clear()
    issuer.lifetime = -1
    with pytest.raises(LoginRequired, match="just been refreshed"):
        await upstream.ask("tools/call", WHOAMI)
    assert (len(issuer.calls), issuer.refreshes) == (2, 3)


async def test_an_outage_passes_and_an_ended_grant_needs_a_login(world, issuer, wiki):
    await login(world, wiki)
    upstream = await world.ready(wiki)
    let_time_pass(world, wiki)
    issuer.outage = True
    assert type(await outcome(call(upstream, "whoami"))) is NotTaken
    issuer.outage = False
    async with asyncio.timeout(30):
        while type(await outcome(call(upstream, "whoami"))) is NotTaken:
            await asyncio.sleep(0.1)
    assert issuer.calls == ["ada"]

    let_time_pass(world, wiki)
    issuer.grants[0].ended = True
    assert isinstance(await outcome(call(upstream, "whoami")), LoginRequired)
    with pytest.raises(LoginRequired):
        await world.ready(wiki)
    assert issuer.refreshes == 2
    await login(world, wiki)
    assert "result" in await outcome(call(upstream, "whoami"))


async def test_a_missing_scope_is_named_and_added(world, issuer, wiki):
    await login(world, wiki)
    upstream, issuer.needed_scope = await world.ready(wiki), "admin"
    assert (await outcome(call(upstream, "whoami"))).message.endswith("login wiki --scope admin")
    assert (await login(world, wiki, scopes=["admin"])).tokens["scopes"] == ["bank", "admin"]
    assert "result" in await outcome(call(upstream, "whoami"))


async def test_a_client_that_was_registered_by_hand(world, issuer, wiki):
    issuer.registers = False
    with pytest.raises(DurableError, match='"client_id" and "redirect_uri"'):
        await login(world, wiki)
    oauth = {"client_id": "c", "client_secret": "hunter2", "redirect_uri": f"http://localhost:{free_port()}/back"}
    issuer.clients["c"] = {"redirect_uris": [oauth["redirect_uri"]], "client_secret": "hunter2"}
    entry = world.entry(transport="http", url=issuer.url, oauth=oauth)
    assert "hunter2" not in json.dumps((await login(world, entry)).tokens)
    let_time_pass(world, entry)
    assert "result" in await outcome(call(await world.ready(entry), "whoami"))
    assert issuer.refreshes == 1


async def test_a_damaged_token_file_asks_for_a_login(world, wiki):
    await login(world, wiki)
    TokenFile(world.proxy.home, wiki, "local:").path.write_text('{"tokens": ')
    with pytest.raises(LoginRequired):
        await world.ready(wiki)


async def test_a_wrapped_server_is_told_a_command_that_logs_in_with_its_settings(world, issuer, with_a_browser):
    issuer.registers, port = False, free_port()
    issuer.clients["c"] = {"redirect_uris": [f"http://localhost:{port}/callback"], "client_secret": "hunter2"}
    settings = ("client_id=c", "client_secret=env:MCP_DURABLE_SECRET", f"callback_port={port}")
    arguments = ["--name", "wiki", "--url", issuer.url, *(f"--oauth={each}" for each in settings)]
    client = world.proxy.connect(args=arguments, env={"MCP_DURABLE_SECRET": "hunter2"}, handshake=False)
    client.send("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test"}})
    [command] = await until(lambda: re.findall("run mcp-durable (.*)", client.stderr)[:1])
    assert ("hunter2" in command, issuer.url in command) == (False, False)
    another_shell = {"MCP_DURABLE_HOME": None, "MCP_DURABLE_CONFIG": None, **with_a_browser}
    assert world.proxy.cli(*shlex.split(command), env=another_shell)["logged_in"]
    client.close()
    assert words(world.proxy.connect(args=arguments, env={"MCP_DURABLE_SECRET": "hunter2"}).call("whoami")) == "ada"
    assert world.proxy.cli("login", "--logout", "--url", issuer.url)["revoked"]
    assert not list((world.proxy.home / "tokens").glob("*.wrapped"))


async def works(world, entry):
    """Whether a login leads to a call, by way of a refresh."""
    await login(world, entry, scopes=["bank"])
    let_time_pass(world, entry)
    return "result" in await outcome(call(await world.ready(entry), "whoami"))


async def test_pkce_is_used_where_the_metadata_does_not_mention_it(world, issuer, wiki):
    issuer.other_metadata = {"code_challenge_methods_supported": None}
    assert await works(world, wiki)


@pytest.mark.parametrize("step", ["register", "authorize"])
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
async def test_the_redirect_uri_has_the_host_that_the_server_takes(world, issuer, wiki, step, host):
    issuer.redirect_hosts[step] = [host]
    assert await works(world, wiki)
    assert urlsplit(issuer.redirect_uri).hostname == host


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
async def test_a_callback_port_is_kept(world, issuer, wiki, host):
    issuer.clients["c"] = {"redirect_uris": [f"http://{host}:{(port := free_port())}/callback"]}
    assert await works(world, replace(wiki, oauth={"client_id": "c", "callback_port": port}))


async def test_a_client_metadata_document_is_the_client_where_the_server_takes_one(world, issuer, wiki):
    entry = replace(wiki, oauth={"client_metadata_url": f"{issuer.issuer}/client.json"})
    issuer.document = {"redirect_uris": ["https://example.com/back", f"http://localhost:{free_port()}/back"]}
    assert await works(world, entry)
    issuer.registers, issuer.other_metadata = False, {"client_id_metadata_document_supported": True}
    with pytest.raises(DurableError, match='or a "client_metadata_url"'):
        await login(world, wiki)
    assert await works(world, entry)
    assert [grant.client_id == entry.oauth["client_metadata_url"] for grant in issuer.grants] == [False, True]


async def test_the_resource_is_the_entrys_or_left_out_for_a_server_that_knows_none(world, issuer, wiki):
    issuer.published_resource = issuer.resource = "api://wiki"
    assert await works(world, replace(wiki, oauth={"resource": "api://wiki"}))
    issuer.published_resource = issuer.resource = None
    assert await works(world, wiki)


async def test_a_resource_may_be_any_part_of_the_url_that_ends_at_a_slash(world, issuer, wiki):
    issuer.moved["/mcp/v2"] = issuer.url
    assert await works(world, replace(wiki, url=f"{issuer.url}/v2"))
    issuer.moved["/mcp2"] = issuer.url
    with pytest.raises(DurableError, match="does not match its URL"):
        await login(world, replace(wiki, url=f"{issuer.url}2"))


CAUSES = {
    "another resource": ("published_resource", "https://other.example/mcp", r"resource https://other\.example/mcp, "),
    "a refused resource": ("resource", "api://wiki", r'invalid_target.*not take the resource http.*/mcp.*"resource"'),
    "another issuer": ("other_metadata", {"issuer": "https://other.example"}, r"issuer does not.*127.*other\.example"),
    "another iss": ("answering_issuer", "https://other.example", r"issuer https://other\.example, which does not.*127"),
    "plain PKCE": ("other_metadata", {"code_challenge_methods_supported": ["plain"]}, "PKCE only without S256"),
    "no redirect": ("redirect_hosts", {"register": []}, r'invalid_redirect_uri.*was http://127.*"callback_port"'),
}


@pytest.mark.parametrize("case", CAUSES)
async def test_a_failed_login_names_its_cause(world, issuer, wiki, case):
    attribute, value, words = CAUSES[case]
    setattr(issuer, attribute, value)
    with pytest.raises(DurableError, match=words):
        await login(world, wiki)
    assert not issuer.grants


async def test_metadata_is_fetched_from_another_host_and_no_code_is_sent_there(world, issuer, wiki):
    with AuthorizationServer() as other:
        other.other_metadata = issuer.metadata({}, {})[1]
        issuer.moved = {(path := "/.well-known/oauth-authorization-server"): other.issuer + path}
        assert await works(world, wiki)
        issuer.moved["/token"] = f"{other.issuer}/token"
        with pytest.raises(DurableError, match="not carried to another host"):
            await login(world, wiki)


async def test_a_redirect_port_that_is_in_use_is_named(world, issuer):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        entry = world.entry(transport="http", url=issuer.url, oauth={"redirect_uri": f"http://127.0.0.1:{port}/back"})
        with pytest.raises(DurableError, match=f"port {port}: Address already in use"):
            await login(world, entry)
