"""The private key that this process signs with. It never enters the journal."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.errors import ConfigError, Refusal
from mcp_durable.platform import files, locks

if TYPE_CHECKING:
    from receipts.keys import Signer

FILE_NAME = "receipts.key"


@lru_cache(maxsize=1)
def _parsed(pem: bytes) -> "Signer":
    from receipts.keys import Signer

    return Signer(pem)


def signer(settings: Settings, home: Path) -> "Signer":
    """Made on first use, unless one is supplied. The file is read each time, so a rotation needs no restart."""
    from receipts.keys import BadKey, new_private_key

    path = Path(settings.receipts_key).expanduser() if settings.receipts_key else home / FILE_NAME
    try:
        if not settings.receipts_key and not path.exists():
            with locks.editing(home):
                if not path.exists():
                    files.write_atomically(path, new_private_key())
        return _parsed(files.read(path))
    except (OSError, BadKey) as error:
        problem = f"cannot be used ({error.strerror})" if isinstance(error, OSError) else str(error)
        advice = "Correct durable.receipts_key" if settings.receipts_key else "Restore it, or run `receipts rotate`"
        raise ConfigError(
            f"The receipts key {path} {problem}. {advice}; the events wait in the journal until then.", code="bad_key"
        ) from None


def rotate(settings: Settings, home: Path) -> "Signer":
    """Replace the home's key. The old private key is gone for good."""
    from receipts.keys import new_private_key

    if settings.receipts_key:
        raise Refusal(
            f"The key is supplied by durable.receipts_key, so it was not changed. To rotate it, replace "
            f"{settings.receipts_key} with a new Ed25519 key: running workers take that up by themselves.",
            code="supplied_key",
        )
    with locks.editing(home):
        files.write_atomically(home / FILE_NAME, pem := new_private_key())
    return _parsed(pem)
