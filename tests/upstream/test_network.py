"""Proxies and private certificate authorities, for a server's requests and for OAuth's. All of them are on loopback."""

import contextlib
import datetime
import select
import socket
import socketserver
import ssl
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcp_durable.upstream.contract import LoginRequired, NotTaken
from mcp_durable.upstream.logins.stores import Logins
from mcp_durable.upstream.logins.terminal import log_in
from mcp_durable.wire import network, proxies, redirects
from tests.holds.kit import words
from tests.support.authorization_server import AuthorizationServer
from tests.support.proxy import free_port

HOST = "wiki.test"
"""No resolver knows it, so only the proxy below can reach it."""


class _Tunnel(socketserver.StreamRequestHandler):
    """SOCKS5 and HTTP's CONNECT. Whatever host is asked for, it connects to loopback."""

    rbufsize = 0

    def handle(self):
        host, port = self.socks() if self.rfile.read(1) == b"\5" else self.connect()
        self.server.hosts.add(host)
        with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(ConnectionError):
            other = {far: self.request, self.request: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def socks(self):
        if 2 in self.counted():
            self.wfile.write(b"\5\2")
            self.rfile.read(1)
            self.server.users.add((self.counted(), self.counted()))
            self.wfile.write(b"\1\0")
        else:
            self.wfile.write(b"\5\0")
        self.rfile.read(4)
        host, port = self.counted().decode(), int.from_bytes(self.rfile.read(2))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return host, port

    def connect(self):
        host, _, port = self.rfile.readline().split()[1].decode().partition(":")
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return host, int(port)


@pytest.fixture
def tunnel():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as server:
        server.daemon_threads, server.hosts, server.users = True, set(), set()
        server.at = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def authority(folder, name):
    """A certificate for `HOST` that is its own root."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]), datetime.timedelta(1)
    draft = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    signed = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), False).sign(key, hashes.SHA256())
    pem, file, private = serialization.Encoding.PEM, folder / f"{name}.pem", folder / f"{name}.key"
    file.write_bytes(signed.public_bytes(pem))
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file, private)
    return SimpleNamespace(file=str(file), context=context)


@pytest.fixture
def wiki(tmp_path):
    private = authority(tmp_path, "private")
    with AuthorizationServer(private.context, HOST) as server:
        server.root = private.file
        yield server


@pytest.fixture
def reach(world, wiki, monkeypatch):
    """What the server says to a worker with these variables. That it needs a login shows that it was reached."""

    async def reach(**variables):
        with monkeypatch.context() as patch:
            for name in (*proxies.VARIABLES, "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"):
                patch.setenv(name, variables.get(name, ""))
            with pytest.raises(NotTaken) as raised:
                await world.ready(world.entry(transport="http", url=wiki.url))
        return "reached" if isinstance(raised.value, LoginRequired) else raised.value.message

    return reach


@pytest.mark.anyio
async def test_a_login_its_refresh_and_a_call_take_the_proxy_and_the_extra_root(world, wiki, tunnel):
    variables = {"ALL_PROXY": f"socks5://ada:p%40ss@{tunnel.at}", "NODE_EXTRA_CA_CERTS": wiki.root}

    def browse(url):
        with httpx2.Client(proxy=f"http://{tunnel.at}", verify=ssl.create_default_context(cafile=wiki.root)) as browser:
            back = browser.get(url).headers["location"]
        threading.Thread(target=httpx2.get, args=[back], kwargs={"trust_env": False}).start()

    entry = world.entry(transport="http", url=wiki.url, environ=variables)
    await log_in(Logins(world.proxy.home), entry, "local:", show=browse, more_scopes=(), patience=30)
    wiki.access_tokens.clear()
    assert words(world.proxy.connect(args=["--url", wiki.url], env=variables).call("whoami")) == "ada"
    assert (wiki.refreshes, tunnel.hosts, tunnel.users) == (1, {HOST}, {(b"ada", b"p@ss")})


@pytest.mark.anyio
async def test_each_way_to_name_a_proxy(reach, wiki, tunnel):
    for variables in (
        {"all_proxy": f"socks5h://{tunnel.at}"},
        {"ALL_PROXY": f"socks://{tunnel.at}/"},
        {"HTTPS_PROXY": tunnel.at, "ALL_PROXY": "socks4://127.0.0.1:1", "NO_PROXY": "other.test,10.0.0.0/8,::1,[bad"},
        {"https_proxy": f"http://{tunnel.at}", "HTTPS_PROXY": "http://127.0.0.1:1"},
    ):
        assert await reach(**variables, NODE_EXTRA_CA_CERTS=wiki.root) == "reached"
    assert "by way of the proxy in HTTPS_PROXY" in await reach(HTTPS_PROXY=f"127.0.0.1:{free_port()}")
    with socket.create_server(("127.0.0.1", 0)) as no_socks:
        threading.Thread(target=lambda: no_socks.accept()[0].sendall(b"HTTP/1.1 400 No\r\n\r\n"), daemon=True).start()
        assert "the proxy in ALL_PROXY" in await reach(ALL_PROXY=f"socks5://127.0.0.1:{no_socks.getsockname()[1]}")
    assert (await reach(ALL_PROXY="socks4://ada:hunter2@127.0.0.1:1")).endswith(
        ": ALL_PROXY is not the URL of an HTTP, HTTPS or SOCKS5 proxy."
    )


@pytest.mark.anyio
async def test_each_way_to_name_a_root(reach, wiki, tunnel, tmp_path):
    other, missing, junk = authority(tmp_path, "other").file, str(tmp_path / "missing"), __file__

    async def with_roots(**variables):
        return await reach(HTTPS_PROXY=tunnel.at, **variables)

    assert await with_roots(SSL_CERT_FILE=wiki.root, NODE_EXTRA_CA_CERTS=other) == "reached"
    assert await with_roots(SSL_CERT_FILE=other, NODE_EXTRA_CA_CERTS=wiki.root) == "reached"
    assert await with_roots(SSL_CERT_FILE=missing, NODE_EXTRA_CA_CERTS=wiki.root) == "reached"
    assert await with_roots(SSL_CERT_FILE=wiki.root, NODE_EXTRA_CA_CERTS=junk) == "reached"
    assert "name its file in NODE_EXTRA_CA_CERTS" in await with_roots(SSL_CERT_FILE=other)
    assert f"{missing}, which was left out: No such file" in await with_roots(NODE_EXTRA_CA_CERTS=missing)
    assert "not a file of PEM certificates" in await with_roots(NODE_EXTRA_CA_CERTS=junk)


def test_an_extra_root_is_added_to_the_systems(tmp_path):
    usual, more = network._trust(()), network._trust((("NODE_EXTRA_CA_CERTS", authority(tmp_path, "extra").file),))
    assert more.context.cert_store_stats()["x509"] == usual.context.cert_store_stats()["x509"] + 1


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("http://localhost:1", "", True),
        ("https://a.example.com:443", "", False),
        ("https://a.example.com:443", "*", True),
        ("https://a.example.com:443", "localhost, EXAMPLE.com", True),
        ("https://example.com:443", "localhost .example.com", True),
        ("https://a.example.com:443", "*.example.com:443", True),
        ("https://a.example.com:443", "https://a.example.com/", True),
        ("https://a.example.com:443", "example.com:80,ample.com,.,", False),
        ("https://10.1.2.3:443", "10.0.0.0/8", True),
        ("https://10.1.2.3:443", "2.3,10.1.2.4,::1", False),
        ("https://[fd00::1]:443", "[fd00::1]:443", True),
        ("https://[fd00::1]:443", "fd00::/8", True),
    ],
)
def test_no_proxy(url, no_proxy, direct):
    parts, variables = urlsplit(url), {"ALL_PROXY": "proxy:1", "NO_PROXY": no_proxy}
    assert (proxies.proxy_for(parts.scheme, parts.hostname, parts.port, variables) is None) is direct


@pytest.mark.parametrize(
    ("method", "status", "location", "target"),
    [
        ("POST", 307, "/b", "https://me:pw@a.test/b"),
        ("POST", 308, "https://you:pw@b.test/", "https://b.test/"),
        ("GET", 302, "https://b.test/", "https://b.test/"),
        ("POST", 302, "/b", None),
        ("POST", 307, "http://a.test/", None),
        *(
            ("POST", 307, f"https://{host}/", None)
            for host in ("localhost", "127.1", "[::ffff:127.0.0.1]", "[fe80::1]")
        ),
    ],
)
def test_which_redirects_are_followed(method, status, location, target):
    response = httpx2.Response(status, headers={"location": location})
    assert redirects.target(method, httpx2.URL("https://me:pw@a.test/a"), response) == target
