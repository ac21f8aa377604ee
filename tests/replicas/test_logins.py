"""Each user's own login to an upstream: made in their browser, and kept encrypted in the journal for every replica."""

import asyncio
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
from pydantic import SecretStr

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.catalog.settings import Settings
from mcp_durable.gateway.logins import site_of
from mcp_durable.upstream.logins.keys import Keys
from mcp_durable.upstream.logins.tokens import TokenFile
from tests.replicas.logins import Browser, link_in
from tests.replicas.team import text_of
from tests.support.authorization_server import AuthorizationServer
from tests.support.protocol import MODERN
from tests.support.proxy import call_id

KEY, NEW_KEY = "k" * 32, "n" * 32


@pytest.fixture
def issuer(company):
    return company.issuer


@pytest.fixture
def wiki():
    with AuthorizationServer() as wiki:
        yield wiki


def names(client):
    return [tool["name"] for tool in client.tools() if not tool["name"].startswith("durable_")]


def whoami(client, **arguments):
    return text_of(client.call("wiki__whoami", arguments))


def test_two_users_log_in_once_and_reach_their_own_accounts_on_either_replica(proxy, database, company, wiki):
    proxy.store = database
    entry = {"url": wiki.url, "headers": {"x-user": "id=${principal}", "x-text": "$${principal}"}}
    roles = {"reader": {"scope": ["wiki/whoami"]}, "editor": {"scope": ["wiki/*"]}, "clerk": {"scope": ["bank/*"]}}
    company.configure({"wiki": entry}, roles=roles, logins_key=KEY)
    replicas = company.start(2)
    users = company.user("ada", "reader"), company.user("zoë\n", "editor")
    ada, zoe = ([user.on(each) for each in replicas] for user in users)

    clerk = company.user("cy", "clerk").on(replicas[0])
    assert (names(clerk), "ticket" in json.dumps(clerk.start("wiki__login").wait())) == ([], False)
    assert names(ada[0]) == names(ada[1]) == ["wiki__login"]
    Browser(replicas).log_in(spent := link_in(ada[0].call("wiki__login")))
    assert [whoami(each) for each in ada] == ["ada", "ada"]
    assert (names(ada[1]), names(zoe[1])) == (["wiki__whoami"], ["wiki__login"])
    assert "spent" in Browser().open(spent).text

    wiki.user = "zoe"
    refused = zoe[1].call("wiki__whoami")
    assert refused["isError"]
    Browser(replicas).log_in(link_in(refused))
    assert [whoami(each) for each in (*zoe, *ada)] == ["zoe", "zoe", "ada", "ada"]
    assert [each["x-user"] for each in wiki.call_headers[3:5]] == ["id=oauth:zo%C3%AB%0A", "id=oauth:ada"]
    assert wiki.call_headers[0]["x-text"] == "${principal}"

    async def by_the_sdk(user, replica):
        async with user.sdk(replica, mode="legacy") as client:
            return (await client.call_tool("wiki__whoami", {})).content[0].text

    assert [asyncio.run(by_the_sdk(*pair)) for pair in zip(users, replicas, strict=True)] == ["ada", "zoe"]

    wiki.access_tokens.clear()
    wiki.refresh_delay = 0.5
    racing = [each.start("wiki__whoami", {"n": n}) for n, each in enumerate(ada * 3)]
    assert {text_of(each.result()) for each in racing} == {"ada"}
    assert (wiki.refreshes, wiki.reuses) == (1, 0)

    wiki.needed_scope = "admin"
    refused = ada[1].call("wiki__whoami")
    Browser(replicas).log_in(link := link_in(refused))
    assert (whoami(ada[0]), wiki.grants[-1].scope) == ("zoe", "bank admin")  # whichever account they log in to

    with psycopg.connect(database) as connection:
        tables = ("logins", "calls", "history", "workers", "facts")
        stored = "".join(str(connection.execute(f"SELECT * FROM {each}").fetchall()) for each in tables)
    kept = stored + "".join(each.stderr for each in replicas) + json.dumps(proxy.show(call_id(refused)))
    assert [secret for secret in ("access-", "refresh-", link.partition("=")[2][-40:]) if secret in kept] == []


def test_a_login_is_finished_only_by_the_browser_that_began_it(proxy, issuer, wiki):
    proxy.configure({"wiki": {"url": wiki.url}}, auth=issuer.auth(), control_tools=["delegate"])
    served = proxy.serve_http()
    client = served.connect(headers=issuer.bearer("mallory"))
    link = link_in(client.call("wiki__login"))
    theirs, anothers = Browser(), Browser()

    back = theirs.authorize(link)
    assert "not begun in this browser" in anothers.open(back).text
    assert "not the latest" in theirs.open(back.replace("/wiki/", "/other/")).text
    assert "not whole" in theirs.open(link[:-5]).text
    wiki.declines = True
    assert "failed" in theirs.open(theirs.authorize(link)).text
    assert "not the latest" in theirs.open(back).text
    assert wiki.grants == []

    token = client.call("durable_delegate", {"to": "helper", "scope": ["*"]})["structuredContent"]["token"]
    delegate = served.connect(headers={"authorization": f"Bearer {token}"})
    assert names(delegate) == []
    assert "ticket" not in json.dumps(delegate.start("wiki__login").wait())

    wiki.declines = False
    theirs.log_in(link)
    client.wait_for_notification("notifications/tools/list_changed")
    assert (whoami(delegate), text_of(client.call("wiki__login"))[:21]) == ("ada", "The user is logged in")


def test_the_command_acts_for_the_user_that_the_server_knows(proxy, issuer, wiki, with_a_browser):
    proxy.configure({"wiki": {"url": wiki.url}}, auth=issuer.auth())
    client = proxy.serve_http().connect(MODERN, headers=issuer.bearer("ada"))
    assert proxy.cli("login", "wiki", "--principal", "ada", env=with_a_browser)["principal"] == "oauth:ada"
    assert whoami(client) == "ada"

    proxy.configure({"wiki": {"url": wiki.url}}, auth=issuer.auth(), logins_key=KEY)
    assert whoami(client) == "ada"
    (proxy.home / "tokens" / "logins.key").unlink()
    assert whoami(client) == "ada"  # it was encrypted anew

    assert proxy.cli("login", "wiki", "--principal", "oauth:ada", "--logout")["revoked"]
    assert link_in(client.call("wiki__whoami"))


def test_a_login_in_a_file_moves_into_the_journal(proxy, issuer, wiki, with_a_browser):
    proxy.configure({"wiki": {"url": wiki.url}}, auth=issuer.auth())
    proxy.cli("login", "wiki", env=with_a_browser)
    entry = ServerEntry("wiki", "", "http", url=wiki.url)
    file = TokenFile(proxy.home, entry, "local:").path.rename(TokenFile(proxy.home, entry, "oauth:ada").path)

    assert whoami(proxy.serve_http().connect(MODERN, headers=issuer.bearer("ada"))) == "ada"
    with closing(sqlite3.connect(proxy.home / "journal.db")) as journal:
        assert journal.execute("SELECT principal FROM logins").fetchall() == [("oauth:ada",)]
    assert not file.exists()


def test_a_ciphertext_opens_under_any_listed_key_and_for_its_own_purpose_alone(tmp_path):
    def keys(*secrets, **settings):
        return Keys(Settings(logins_key=list(map(SecretStr, secrets)), **settings), tmp_path)

    ciphertext = keys(KEY).encrypt(["ada"], {"a": 1})
    assert keys(NEW_KEY, KEY).decrypt(["ada"], ciphertext) == {"a": 1}
    assert keys(KEY).decrypt(["eve"], ciphertext) is keys(NEW_KEY).decrypt(["ada"], ciphertext) is None

    with pytest.raises(ValueError, match="at least 32 random characters"):
        keys(KEY, "short")

    (pem := tmp_path / "receipts.pem").write_text("a key\n")
    ciphertext = keys(receipts_key=str(pem)).encrypt([], {"a": 1})
    assert Keys(Settings(receipts_key=str(pem)), tmp_path / "another home").decrypt([], ciphertext) == {"a": 1}
    assert not (tmp_path / "tokens").exists()


@pytest.mark.parametrize(
    ("audience", "host", "site"),
    [
        ("https://mcp.example.com/team/mcp", "replicas", "https://mcp.example.com/team"),
        ("https://mcp.example.com/mcp", "127.0.0.1:8000", "https://mcp.example.com"),
        ("http://localhost/mcp", "127.0.0.1:8000", "http://127.0.0.1:8000"),
        ("api://1234", "mcp.example.com", "https://mcp.example.com"),
    ],
)
def test_a_link_leads_to_where_its_user_reaches_the_proxy(audience, host, site):
    auth = {"issuer": "https://issuer.example", "audience": audience}
    assert site_of(Settings(auth=auth), host) == site
    assert site_of(Settings(auth=auth, public_url="https://tools.example/x/"), host) == "https://tools.example/x"
