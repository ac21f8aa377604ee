"""What a host's name says by itself. Nothing is resolved, since whoever owns a name chooses its address."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Whether it is `localhost` or a loopback address. `host` is in lower case, with no brackets and no port."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
