"""Why a step of OAuth failed, in words that name the cause and the setting that mends it.

The SDK's own words speak of its classes, and leave out the values that disagree. No message here shows a secret, or
the path or query of the server's URL.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from mcp.client import oauth

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.errors import DurableError
from mcp_durable.core.plain import printable, redacted

_ERROR_CODE = re.compile(r"[a-z_]{1,48}")
_IN_ENTRY = 'under "oauth" in the server\'s entry, or with --oauth where it is wrapped'
_MIX_UP = "The login may have been misdirected, so its code was not used"


@dataclass
class Findings:
    """What a login has learnt so far, for its messages."""

    published_resource: str = ""
    resource: str = ""
    """The one that is asked for."""
    issuer: str = ""
    answering_issuer: str = ""
    """The one that the browser came back with."""
    redirect_uri: str = ""
    takes_documents: bool = False
    secrets: tuple[str, ...] = ()


class OAuthFault(DurableError):
    code = "login_failed"

    def __init__(self, message: str, *, passing: bool = False, reason: str | None = None) -> None:
        super().__init__(message)
        self.passing = passing
        """Trying again later may work, with no new login."""
        self.reason = reason
        """The authorization server's own error code."""
        self.refuses_resource = False
        self.refuses_registration = False


@contextmanager
def explained(entry: ServerEntry, findings: Findings) -> Iterator[None]:
    """Raises `OAuthFault` for whatever the SDK does."""
    try:
        yield
    except oauth.OAuthError as error:
        fault = _fault(entry, findings, _cause(error, findings), error.error_code, error.description or "")
        fault.passing = isinstance(error, oauth.OAuthUnavailableError)
        fault.refuses_registration = error.reason == "registration_refused"
        raise fault from None
    except ValueError as error:
        raise _fault(entry, findings, str(error), None, "") from None


def refusal(entry: ServerEntry, findings: Findings, status: int, said: Mapping[str, object]) -> OAuthFault:
    """Of an authorization request. Only a 400 with an error code is sure to be the same for a browser."""
    code = str(said.get("error"))
    if status != 400 or not _ERROR_CODE.fullmatch(code):
        return OAuthFault(f"the authorization request was answered with HTTP {status}")
    cause = f"the authorization request was refused: {code!r}"
    return _fault(entry, findings, cause, code, str(said.get("error_description") or ""))


def _cause(error: oauth.OAuthError, findings: Findings) -> str:
    if isinstance(error, oauth.PreRegistrationRequiredError):
        document = ', or a "client_metadata_url",' if findings.takes_documents else ""
        return (
            f"{error.issuer} does not register clients by itself. Register one there, and put its "
            f'"client_id" and "redirect_uri"{document} {_IN_ENTRY}'
        )
    match error.reason:
        case "insecure_server_url":
            return "tokens are sent only over HTTPS or to this machine. Use an https:// URL"
        case "resource_mismatch":
            return (
                f"its metadata is for the resource {findings.published_resource:.200}, which does not match its URL. "
                f'Correct the URL, or if that resource is this server, give it as "resource" {_IN_ENTRY}'
            )
        case "issuer_mismatch":
            return f"the issuer does not match. {error}. Only whoever runs the server can make the two equal"
        case "iss_mismatch":
            came_from = f"{findings.answering_issuer:.200}"
            return (
                f"the browser came back from the issuer {came_from}, which does not match {findings.issuer}. {_MIX_UP}"
            )
        case "iss_missing":
            return f"the browser came back with no issuer (iss), which {findings.issuer} promises to name. {_MIX_UP}"
        case "pkce_not_advertised":
            return f"{findings.issuer} offers PKCE only without S256, which would leave the login's code unprotected"
        case "network_error":
            return f"{error} ({error.__cause__})"
    if error.response is not None and error.response.is_redirect:
        return f"{error}, a redirect. Codes and tokens are not carried to another host"
    return str(error)


def _fault(entry: ServerEntry, findings: Findings, cause: str, code: str | None, description: str) -> OAuthFault:
    secrets = (*entry.secrets, *findings.secrets)
    said = redacted(description, secrets)[:300].strip().rstrip(".")
    sentences = [cause.rstrip("."), f"It said: {said}"] if said else [cause.rstrip(".")]
    refuses_resource = code == "invalid_target" or (code == "invalid_request" and "resource" in said.lower())
    if refuses_resource:
        sentences.append(
            f"The authorization server does not take the resource {findings.resource}. Have it registered there, "
            f'or give the one that it expects as "resource" {_IN_ENTRY}'
        )
    elif findings.redirect_uri and "redirect" in f"{code} {said}".lower():
        sentences.append(
            f"The redirect URI was {findings.redirect_uri}. "
            f'Give the one that is registered as "redirect_uri" or "callback_port" {_IN_ENTRY}'
        )
    message = _without_path(". ".join(sentences), entry.url)
    fault = OAuthFault(printable(redacted(message, secrets)), reason=code)
    fault.refuses_resource = refuses_resource
    return fault


def _without_path(text: str, url: str) -> str:
    """Some servers have a key in their path or query."""
    parts = urlsplit(url)
    if parts.path in ("", "/", "/mcp", "/mcp/", "/sse") and not (parts.query or parts.username):
        return text
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    for whole in (url, origin + url.partition(parts.netloc)[2]):
        text = text.replace(whole, f"{origin}/***")
    return text
