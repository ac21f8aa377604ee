"""The proxy as an OAuth resource server: access tokens are JWTs, checked against their issuer's keys.

This knows where an issuer publishes its keys, and which claims name a caller. Fetching a key set and checking a
signature are left to PyJWT. No token can make us ask the issuer more than once in two seconds, and while the issuer is
down its last keys stay in use. `PyJWKClient`'s own cache promises neither, so it is turned off.
"""

import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import anyio
import jwt

from mcp_durable.catalog.settings import OAuth
from mcp_durable.core import principals
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, is_number, object_at
from mcp_durable.engine import ids
from mcp_durable.engine.callers import BadToken

METADATA_PATH = "/.well-known/oauth-protected-resource"

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_KEYS_FRESH = 600.0
_REFETCH_AT_MOST_EVERY = 2.0
_LEEWAY = 5
_MOST_VERIFIED = 4096
_WORDS_IN_ONE_TEXT = ("scope", "scp")
_END_OF_TIME = 2**33
_FETCH_ERRORS = (jwt.PyJWTError, OSError, ValueError, KeyError, TypeError)


class User(NamedTuple):
    """What an access token says of its holder."""

    principal: str
    roles: tuple[str, ...]
    is_operator: bool
    issued_at: float | None
    expires_at: float
    """When it stops being accepted."""


def _fetch(url: str) -> JsonObject:
    """Blocks. It takes only HTTP and HTTPS, and follows no redirect."""
    client = jwt.PyJWKClient(url, cache_jwk_set=False, timeout=5, headers={"User-Agent": "mcp-durable"})
    return object_at(client.fetch_data())


def _discover_keys_url(issuer: str) -> str:
    parts = urlsplit(issuer)
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    for url in (
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ):
        with suppress(*_FETCH_ERRORS):
            found = _fetch(url)
            if found["issuer"] == issuer and isinstance(found["jwks_uri"], str):
                return found["jwks_uri"]
    raise ValueError("its metadata names no keys")


def _fetch_signing_keys(settings: OAuth) -> list[JsonObject]:
    keys = _fetch(settings.jwks_url or _discover_keys_url(settings.issuer))["keys"]
    return [key for key in map(object_at, keys) if key.get("use", "sig") == "sig"]


def _metadata_path(resource_path: str) -> str:
    """Under a path prefix it is inside the prefix, since the rest of that host may be another server's."""
    prefix, _, endpoint = resource_path.rpartition("/")
    if endpoint in ("mcp", "sse"):
        return f"{prefix}{METADATA_PATH}/{endpoint}"
    return f"{METADATA_PATH}{resource_path}"


def _claim(claims: JsonObject, path: str) -> Any:
    """Dots reach into objects. But a name may have dots of its own, as a URL does, at any depth."""
    if path in claims:
        return claims[path]
    inside = ((value, path[len(name) + 1 :]) for name, value in claims.items() if path.startswith(f"{name}."))
    return next(filter(None, (_claim(object_at(value), rest) for value, rest in inside)), None)


def roles_in(claims: JsonObject, paths: str | list[str]) -> tuple[str, ...]:
    """A claim has a list of roles, an object with a key for each, or a single one, which may have spaces in it."""
    roles: list[object] = []
    for path in [paths] if isinstance(paths, str) else paths:
        value = _claim(claims, path)
        if isinstance(value, str):
            roles += value.split() if path in _WORDS_IN_ONE_TEXT else [value]
        elif isinstance(value, list | dict):
            roles += value
    return tuple(sorted({role for role in roles if isinstance(role, str) and role}))


class Issuer:
    def __init__(self, settings: OAuth) -> None:
        self._settings = settings
        self.host: str | None = None
        self.metadata_url = METADATA_PATH
        resource = urlsplit(settings.audience)
        if resource.scheme in ("http", "https"):
            self.host = resource.hostname
            self.metadata_url = f"{resource.scheme}://{resource.netloc}{_metadata_path(resource.path.rstrip('/'))}"
        self._keys: list[JsonObject] | None = None
        self._fetched_at = self._tried_at = -float("inf")
        self._fetching = anyio.Lock()
        self._verified: dict[str, User] = {}
        """By a digest of the token, under the keys as they were last fetched."""

    def metadata(self) -> JsonObject:
        return {
            "resource": self._settings.audience,
            "authorization_servers": [self._settings.issuer],
            "bearer_methods_supported": ["header"],
        }

    async def verify(self, token: str) -> User:
        """Raises `BadToken`. A signature is checked once, and again when the keys are due to be fetched."""
        digest = ids.token_digest(token)
        user = self._verified.get(digest)
        if user is None or user.expires_at <= time.time() or self._keys_are_stale:
            user = await self._check(token)
            if len(self._verified) >= _MOST_VERIFIED:
                self._verified.clear()
            self._verified[digest] = user
        return user

    @property
    def _keys_are_stale(self) -> bool:
        return time.monotonic() - self._fetched_at > _KEYS_FRESH

    async def _check(self, token: str) -> User:
        settings = self._settings
        try:
            key = await self._key_for(jwt.get_unverified_header(token))
            claims = jwt.decode(
                token,
                key,
                algorithms=[key.algorithm_name],
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=_LEEWAY,
                options={"require": ["exp", "iss", "aud"]},
            )
        except jwt.PyJWTError as error:
            raise BadToken(f"The access token is not valid: {str(error)[:200]}.") from None
        name = claims.get(settings.principal_claim)
        if not isinstance(name, str) or not name:
            raise BadToken(f"The access token has no {settings.principal_claim} claim to name its caller.")
        roles, issued_at = roles_in(claims, settings.roles_claim), claims.get("iat")
        return User(
            principal=principals.OAUTH + name,
            roles=roles,
            is_operator=settings.operator_role in roles,
            issued_at=float(issued_at) if is_number(issued_at) else None,
            expires_at=min(int(claims["exp"]), _END_OF_TIME) + _LEEWAY,
        )

    async def _key_for(self, header: JsonObject) -> jwt.PyJWK:
        key_id, algorithm = header.get("kid"), header.get("alg")
        if algorithm not in _ALGORITHMS:
            raise jwt.InvalidAlgorithmError("its algorithm is not accepted")
        # An unknown id may mean that the issuer has rotated its keys.
        if not self._keys_named(key_id) or self._keys_are_stale:
            await self._refresh_keys()
        for key in self._keys_named(key_id):
            if key.get("alg", algorithm) == algorithm:
                return jwt.PyJWK(key, algorithm)
        raise jwt.InvalidKeyError("the issuer has no such key")

    def _keys_named(self, key_id: Any) -> list[JsonObject]:
        return [key for key in self._keys or [] if key_id in (None, key.get("kid"))]

    async def _refresh_keys(self) -> None:
        async with self._fetching:
            if time.monotonic() - self._tried_at > _REFETCH_AT_MOST_EVERY:
                with suppress(*_FETCH_ERRORS):
                    self._keys = await anyio.to_thread.run_sync(_fetch_signing_keys, self._settings)
                    self._fetched_at = time.monotonic()
                    self._verified.clear()
                self._tried_at = time.monotonic()
        if self._keys is None:
            raise DurableError(f"The keys of the issuer {self._settings.issuer} cannot be fetched. Try again shortly.")
