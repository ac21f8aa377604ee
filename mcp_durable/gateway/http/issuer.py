"""The proxy as an OAuth resource server: access tokens are JWTs, checked against their issuer's keys."""

import asyncio
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt

from mcp_durable.catalog.settings import OAuth
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.callers import BadToken

METADATA_PATH = "/.well-known/oauth-protected-resource"

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_KEYS_FRESH = 600.0
_REFETCH_AT_MOST_EVERY = 2.0
_LEEWAY = 5


class Issuer:
    def __init__(self, settings: OAuth) -> None:
        self._settings = settings
        resource = urlsplit(settings.audience)
        is_url = resource.scheme in ("http", "https")
        self.host = resource.hostname if is_url else None
        origin = f"{resource.scheme}://{resource.netloc}" if is_url else ""
        self.metadata_url = f"{origin}{METADATA_PATH}{resource.path.rstrip('/') if is_url else ''}"
        self._keys: list[JsonObject] | None = None
        self._fetched_at = self._tried_at = -float("inf")
        self._fetching = asyncio.Lock()

    def metadata(self) -> JsonObject:
        settings = self._settings
        return {
            "resource": settings.audience,
            "authorization_servers": [settings.issuer],
            "bearer_methods_supported": ["header"],
        }

    async def _keys_url(self, client: httpx2.AsyncClient) -> str:
        issuer = urlsplit(self._settings.issuer)
        origin, path = f"{issuer.scheme}://{issuer.netloc}", issuer.path.rstrip("/")
        for url in (
            f"{origin}/.well-known/oauth-authorization-server{path}",
            f"{origin}{path}/.well-known/openid-configuration",
        ):
            with suppress(httpx2.HTTPStatusError, ValueError):
                found = object_at((await client.get(url)).raise_for_status().json())
                if found.get("issuer") == self._settings.issuer and isinstance(found.get("jwks_uri"), str):
                    return str(found["jwks_uri"])
        raise ValueError("its metadata names no keys")

    async def _keys_named(self, key_id: Any) -> list[JsonObject]:
        """An unknown key id may be a rotation, but must not let strangers drive our requests to the issuer."""

        def named() -> list[JsonObject]:
            return [
                key for key in self._keys or [] if key_id in (None, key.get("kid")) and key.get("use", "sig") == "sig"
            ]

        if named() and time.monotonic() - self._fetched_at < _KEYS_FRESH:
            return named()
        async with self._fetching:
            if time.monotonic() - self._tried_at > _REFETCH_AT_MOST_EVERY:
                with suppress(httpx2.HTTPError, httpx2.InvalidURL, ValueError, KeyError, TypeError):
                    async with httpx2.AsyncClient(timeout=5) as client:
                        response = await client.get(self._settings.jwks_url or await self._keys_url(client))
                    self._keys = [object_at(key) for key in response.raise_for_status().json()["keys"]]
                    self._fetched_at = time.monotonic()
                self._tried_at = time.monotonic()
        if self._keys is None:
            raise DurableError(f"The keys of the issuer {self._settings.issuer} cannot be fetched. Try again shortly.")
        return named()

    async def verify(self, token: str) -> tuple[str, bool]:
        """The token's principal, and whether it is an operator's."""
        settings = self._settings
        try:
            header = jwt.get_unverified_header(token)
            if (algorithm := header.get("alg")) not in _ALGORITHMS:
                raise jwt.InvalidAlgorithmError("its algorithm is not accepted")
            if not (
                keys := [
                    key for key in await self._keys_named(header.get("kid")) if key.get("alg", algorithm) == algorithm
                ]
            ):
                raise jwt.InvalidKeyError("the issuer has no such key")
            claims = jwt.decode(
                token,
                jwt.PyJWK(keys[0], algorithm),
                algorithms=[algorithm],
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=_LEEWAY,
                options={"require": ["exp", "iss", "aud"]},
            )
        except jwt.PyJWTError as error:
            raise BadToken(f"The access token is not valid: {str(error)[:200]}.") from None
        if not isinstance(name := claims.get(settings.principal_claim), str) or not name:
            raise BadToken(f"The access token has no {settings.principal_claim} claim to name its caller.")
        *parents, last = settings.roles_claim.split(".")
        roles = claims.get(settings.roles_claim, object_at(claims, *parents).get(last))
        roles = roles.split() if isinstance(roles, str) else roles if isinstance(roles, list) else []
        return f"oauth:{name}", settings.operator_role is not None and settings.operator_role in roles
