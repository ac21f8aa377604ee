"""The variables that `install` asks a client to pass to the proxy, beyond those that it passes to any server."""

import os
import re
from collections.abc import Mapping, MutableMapping

_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_ROOTS = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
NETWORK = (*_PROXIES, *map(str.lower, _PROXIES), *_ROOTS)
"""With these the client reached a remote server, and now the proxy must."""

WITHHELD = "MCP_DURABLE_WITHHELD"
"""Names, joined by commas, that a merged entry asked for on behalf of one server. No other inherits them."""

_UNEXPANDED = re.compile(r"(?:\$\{.*\})?")


def network_in(environ: Mapping[str, str], folder: str) -> dict[str, str]:
    """Those that are set. A relative path is taken from `folder`, which a worker is not in."""
    found = {name: environ[name] for name in NETWORK if environ.get(name)}
    return found | {name: os.path.join(folder, found[name]) for name in _ROOTS if name in found}


def drop_unset(environ: MutableMapping[str, str]) -> None:
    """For a variable that it does not have, a client passes an empty value, or the reference itself."""
    for name in NETWORK:
        if _UNEXPANDED.fullmatch(environ.get(name, "unset")):
            del environ[name]
