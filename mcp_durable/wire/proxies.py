"""Which proxy the environment names for an address. It is pure, and leaves connecting to `network`.

The variables are read as curl and the SDKs read them. An empty one is not set.
"""

import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple

from mcp_durable.core.hosts import is_loopback

VARIABLES = tuple(spell(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for spell in (str, str.upper))

_HOST_AND_PORT = re.compile(r"(?P<host>\[.*\]|[^:]*):(?P<port>[0-9]+)")


class Setting(NamedTuple):
    variable: str
    value: str


def proxy_for(scheme: str, host: str, port: int, environ: Mapping[str, str]) -> Setting | None:
    """Its value is a URL. Plain HTTP to this machine takes no proxy, which could read its credentials."""
    if scheme == "http" and is_loopback(host):
        return None
    exempt = _setting("no", environ)
    if exempt and any(_covers(entry, scheme, host, port) for entry in exempt.value.replace(",", " ").split()):
        return None
    proxy = _setting(scheme, environ) or _setting("all", environ)
    return proxy and Setting(proxy.variable, _as_url(proxy.value))


def _setting(kind: str, environ: Mapping[str, str]) -> Setting | None:
    for variable in (f"{kind}_proxy", f"{kind}_proxy".upper()):
        if value := environ.get(variable, "").strip():
            return Setting(variable, value)
    return None


def _as_url(proxy: str) -> str:
    scheme, separator, rest = proxy.partition("://")
    if not separator:
        return f"http://{proxy}"
    if scheme.lower() == "socks":  # as GNOME writes it
        return f"socks5://{rest}"
    return proxy


def _covers(entry: str, scheme: str, host: str, port: int) -> bool:
    """An entry of `NO_PROXY` is `*`, a domain, an address or a network. It may have a scheme and a port."""
    pattern = entry.lower().removeprefix(f"{scheme}://").rstrip("/")
    if found := _HOST_AND_PORT.fullmatch(pattern):
        if found["port"] != str(port):
            return False
        pattern = found["host"]
    if pattern == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(f".{pattern.strip('*.')}")
    try:
        return address in ipaddress.ip_network(pattern.strip("[]"), strict=False)
    except ValueError:
        return False
