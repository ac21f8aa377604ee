"""An OAuth authorization server on loopback, with a small MCP server behind it at `url`.

It checks PKCE, redirect URIs, client secrets and the resource. Refresh tokens rotate, and one that is
used twice ends the whole grant, as at real providers. Its user approves every login unless `declines`.
The attributes that `__init__` explains give it the quirks of real ones.
"""

import base64
import hashlib
import json
import secrets
import threading
import time
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


@dataclass
class Grant:
    client_id: str
    user: str
    scope: str
    refresh_token: str = ""
    ended: bool = False


class AuthorizationServer:
    def __init__(self, tls=None, host="127.0.0.1"):
        """With `tls`, an `SSLContext`, it speaks HTTPS. `host` is what it calls itself."""
        self.user, self.declines, self.registers = "ada", False, True
        self.lifetime = 3600
        self.outage = False
        self.refresh_delay = 0
        self.may_refresh = threading.Event()
        self.may_refresh.set()
        self.needed_scope = "bank"
        self.clients = {}
        self.grants = []
        self.refreshes = self.reuses = 0
        self.calls = []
        """The user of each tool call that was let through."""
        self.call_headers = []
        self.access_tokens, self._refresh_tokens, self._codes = {}, {}, {}
        self.lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True, do_handshake_on_connect=False)
        self.issuer = f"{'https' if tls else 'http'}://{host}:{self._http.server_port}"
        self.url = f"{self.issuer}/mcp"
        self.published_resource = self.resource = self.url
        """What its metadata names, if it has any, and what it takes."""
        self.other_metadata = {}
        """In place of the usual members. None leaves one out."""
        self.answering_issuer = self.issuer
        self.redirect_hosts = dict.fromkeys(("register", "authorize"), ("127.0.0.1", "localhost"))
        """Those that each step takes."""
        self.document = {}
        """A client's metadata, served at /client.json."""
        self.moved = {}
        """Paths that redirect, with where to."""
        self.redirect_uri = None
        """Of the latest login."""

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def resource_metadata(self, form, headers):
        named = {"resource": self.published_resource, "authorization_servers": [self.issuer]}
        return (200 if self.published_resource else 404), {**named, "scopes_supported": ["bank"]}

    def metadata(self, form, headers):
        paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        paths |= {"registration": "register"} if self.registers else {}
        usual = {
            "issuer": self.issuer,
            **{f"{name}_endpoint": f"{self.issuer}/{path}" for name, path in paths.items()},
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_post"],
            "authorization_response_iss_parameter_supported": True,
        }
        return 200, {name: value for name, value in (usual | self.other_metadata).items() if value is not None}

    def register(self, form, headers):
        if urlsplit(form["redirect_uris"][0]).hostname not in self.redirect_hosts["register"]:
            return 400, {"error": "invalid_redirect_uri"}
        client_id = secrets.token_hex(8)
        self.clients[client_id] = {"redirect_uris": form["redirect_uris"]}
        return 201, {**form, "client_id": client_id, "token_endpoint_auth_method": "none"}

    def authorize(self, form, headers):
        if form["client_id"].startswith("http"):
            with urllib.request.urlopen(form["client_id"]) as document:
                self.clients[form["client_id"]] = json.load(document)
        known = form["redirect_uri"] in self.clients.get(form["client_id"], {}).get("redirect_uris", ())
        if not known or urlsplit(form["redirect_uri"]).hostname not in self.redirect_hosts["authorize"]:
            return 400, {"error": "invalid_request", "error_description": "Unknown redirect_uri"}
        if form["code_challenge_method"] != "S256":
            return 400, {"error": "invalid_request"}
        self._codes[code := secrets.token_hex(8)] = form
        verdict = {"error": "access_denied"} if self.declines else {"code": code}
        if form.get("resource") != self.resource:
            verdict = {"error": "invalid_target"}
        query = urlencode({**verdict, "state": form["state"], "iss": self.answering_issuer})
        return 302, {}, {"Location": f"{form['redirect_uri']}?{query}"}

    def token(self, form, headers):
        if self.outage:
            return 503, {}
        client = self.clients.get(form.get("client_id"))
        if client is None or client.get("client_secret") != form.get("client_secret"):
            return 401, {"error": "invalid_client"}
        grant = self._redeem(form) if form["grant_type"] == "authorization_code" else self._rotate(form)
        if grant is None or grant.client_id != form["client_id"] or form.get("resource") != self.resource:
            return 400, {"error": "invalid_grant"}
        access, grant.refresh_token = f"access-{secrets.token_hex(8)}", f"refresh-{secrets.token_hex(8)}"
        self.access_tokens[access] = grant, time.time() + self.lifetime
        self._refresh_tokens[grant.refresh_token] = grant
        tokens = {"access_token": access, "refresh_token": grant.refresh_token, "token_type": "Bearer"}
        return 200, {**tokens, "expires_in": self.lifetime, "scope": grant.scope}

    def _redeem(self, form):
        asked = self._codes.pop(form["code"], {})
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (proof.decode(), form["redirect_uri"]):
            return None
        self.redirect_uri = form["redirect_uri"]
        self.grants.append(Grant(asked["client_id"], self.user, asked.get("scope", "")))
        return self.grants[-1]

    def _rotate(self, form):
        grant = self._refresh_tokens.get(form["refresh_token"])
        if grant and grant.refresh_token != form["refresh_token"]:
            self.reuses += 1
            grant.ended = True
        self.refreshes += 1
        time.sleep(self.refresh_delay)
        self.may_refresh.wait(60)
        return None if grant is None or grant.ended else grant

    def revoke(self, form, headers):
        self._refresh_tokens[form["token"]].ended = True
        return 200, {}

    def mcp(self, message, headers):
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        grant, expires = self.access_tokens.get(token, (None, 0))
        if time.time() >= expires or grant.ended:
            metadata = f"{self.issuer}/.well-known/oauth-protected-resource/mcp"
            challenge = f'Bearer resource_metadata="{metadata}"' if self.published_resource else "Bearer"
            return 401, {}, {"WWW-Authenticate": challenge}
        if "id" not in message:
            return (202 if message else 405), {}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "wiki"}}
        if message["method"] == "tools/call":
            if self.needed_scope not in grant.scope.split():
                challenge = f'Bearer error="insufficient_scope", scope="{self.needed_scope}"'
                return 403, {}, {"WWW-Authenticate": challenge}
            self.calls.append(grant.user)
            self.call_headers.append(headers)
            result = {"content": [{"type": "text", "text": grant.user}]}
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]}
        elif message["method"] != "initialize":
            return 200, {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "Unknown"}}
        return 200, {"jsonrpc": "2.0", "id": message["id"], "result": result}


_ROUTES = {f"/{name}": name for name in ("register", "authorize", "token", "revoke", "mcp")}
_ROUTES["/.well-known/oauth-protected-resource/mcp"] = "resource_metadata"
_ROUTES["/.well-known/oauth-authorization-server"] = "metadata"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        owner, target = self.server.owner, urlsplit(self.path)
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode() or target.query
        form = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
        status, reply, extra = 404, {}, ()
        if target.path in owner.moved:
            status, extra = 307, [{"Location": owner.moved[target.path]}]
        elif target.path == "/client.json":  # fetched while the lock is held
            status, reply = 200, owner.document
        elif target.path in _ROUTES:
            with owner.lock:
                status, reply, *extra = getattr(owner, _ROUTES[target.path])(form, self.headers)
        body = json.dumps(reply).encode() if reply else b""
        self.send_response(status)
        for name, value in dict(*extra, **{"Content-Type": "application/json", "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST
