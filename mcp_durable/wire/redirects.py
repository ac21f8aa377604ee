"""Which redirects are followed, and how far credentials go. It is pure, and leaves sending to its callers."""

import ipaddress

import httpx2

MOST = 20
SAME_REQUEST = (307, 308)
"""They ask for the very same request at another address. After a POST, the others may come when the work is done."""
_OF_A_GET = (301, 302, 303, *SAME_REQUEST)


def within_origin(origin: httpx2.URL, url: httpx2.URL) -> bool:
    """Whether what is meant for `origin` may go to `url`. The same host over HTTPS counts, on the usual ports."""
    upgrade = url.scheme == "https" and url.port is None
    return (url.host, url.port) == (origin.host, origin.port) and (url.scheme == origin.scheme or upgrade)


def target(method: str, url: httpx2.URL, response: httpx2.Response) -> httpx2.URL | None:
    """Where to make the request again, if this is a redirect that may be followed."""
    followed = _OF_A_GET if method == "GET" else SAME_REQUEST
    if response.status_code not in followed or "location" not in response.headers:
        return None
    try:
        there = url.join(response.headers["location"])
    except (httpx2.InvalidURL, ValueError):
        return None
    if there.scheme not in (url.scheme, "https") or (_is_local(there.host) and not _is_local(url.host)):
        return None
    return there.copy_with(userinfo=url.userinfo if within_origin(url, there) else b"")


def _is_local(host: str) -> bool:
    """Services on this machine and its link trust their callers, so a remote server may not send us there."""
    name = host.rstrip(".")
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        last = name.rpartition(".")[2]
        return last == "localhost" or last[:1].isdigit()  # a resolver reads 127.1 and 0x7f000001 as addresses
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified
