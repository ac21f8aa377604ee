"""A company's proxy: an OAuth issuer, users with roles, and any number of `serve --http`. The `company` fixture.

company.configure(roles={"clerk": {"scope": ["bank/charge"]}})
first, second = company.start(2)                  # set `proxy.store` first for replicas on PostgreSQL
ada = company.user("ada", "clerk")
ada.on(first).call("bank__charge", {"ref": "a"})
async with ada.sdk(second) as client: ...         # the official SDK's client
"""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.console.kit import Console
from tests.support.protocol import MODERN

OPERATOR = "ops"
"""The issuer's operator role."""


class User:
    """The holder of one bearer token."""

    def __init__(self, token):
        self.token, self.headers = token, {"authorization": f"Bearer {token}"}

    def on(self, server, revision=MODERN, **options):
        return server.connect(revision, headers=self.headers, **options)

    @asynccontextmanager
    async def sdk(self, server, **options):
        """`options` are those of the SDK's `Client`, such as `mode="legacy"`."""
        async with (
            httpx2.AsyncClient(headers=self.headers, timeout=60, trust_env=False) as http,
            Client(streamable_http_client(server.url, http_client=http), **options) as client,
        ):
            yield client

    def console(self, server):
        return Console(f"{server.base}/console/", self.token)


class Company:
    def __init__(self, proxy, issuer):
        self.proxy, self.issuer, self.ledger = proxy, issuer, proxy.ledger
        self.servers, self.settings = None, {"auth": issuer.auth(operator_role=OPERATOR)}
        self._moments = itertools.count(int(time.time()) - 1000)
        self._homes = itertools.count()

    def configure(self, servers=None, **durable):
        """Write the catalog. What is not given stays as it was. The first has one HTTP `bank` by default."""
        if servers is not None or self.servers is None:
            self.servers = {"bank": self.proxy.bank(transport="http")} if servers is None else servers
        self.settings |= durable
        self.proxy.configure(self.servers, **self.settings)

    def start(self, count=1, *args):
        """On PostgreSQL each has a home of its own, as on separate machines."""

        def start(number):
            own_home = {"MCP_DURABLE_HOME": self.proxy.root / f"home-{number}"}
            return self.proxy.serve_http(*args, env=own_home if self.proxy.store else None)

        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(start, itertools.islice(self._homes, count)))

    def user(self, name, *roles, **claims):
        """With a token that is newer than every one before it."""
        return User(self.issuer.token(name, **{"roles": list(roles), "iat": next(self._moments), **claims}))
