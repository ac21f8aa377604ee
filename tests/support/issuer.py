"""An OAuth issuer on loopback, for the proxy as a resource server: metadata, a JWKS, and JWTs with any claims.

with Issuer() as issuer:
    proxy.configure(auth=issuer.auth(operator_role="ops"))
    client = proxy.serve_http().connect(headers=issuer.bearer("ada", roles=["ops"]))
"""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


class Key:
    def __init__(self, algorithm="ES256"):
        self.id, self.algorithm = os.urandom(6).hex(), algorithm
        is_rsa = algorithm.startswith(("RS", "PS"))
        self.private = rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP256R1())

    def jwk(self):
        public = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self.private.public_key(), as_dict=True)
        return {**public, "kid": self.id, "use": "sig"}


class Issuer:
    """`keys` are published, and the last one signs. `requests` has each path asked for. While `down`, all is 503."""

    def __init__(self, audience="http://localhost/mcp"):
        self.audience, self.keys, self.requests, self.down = audience, [Key()], [], False
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.requests.append(self.path)
                document = issuer._documents().get(self.path)
                body = json.dumps(document).encode()
                self.send_response(503 if issuer.down else 200 if document else 404)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _documents(self):
        return {
            "/.well-known/oauth-authorization-server": {"issuer": self.url, "jwks_uri": f"{self.url}/jwks"},
            "/jwks": {"keys": [key.jwk() for key in self.keys]},
        }

    def auth(self, **settings):
        """The value for `durable.auth`."""
        return {"issuer": self.url, "audience": self.audience, **settings}

    def rotate(self, algorithm="ES256", *, keep=False):
        """Sign with a new key from now on, and withdraw the others unless `keep`."""
        self.keys = [*(self.keys if keep else []), Key(algorithm)]

    def token(self, sub, *, key=None, **claims):
        """Good for an hour, unless `claims` say otherwise. A claim of None is left out."""
        key = key or self.keys[-1]
        claims = {"iss": self.url, "aud": self.audience, "sub": sub, "exp": int(time.time()) + 3600, **claims}
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key.private, key.algorithm, headers={"kid": key.id})

    def bearer(self, sub, **claims):
        """Headers with such a token."""
        return {"authorization": f"Bearer {self.token(sub, **claims)}"}
