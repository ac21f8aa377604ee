"""The keys that users' logins are encrypted with. None of them ever enters the journal.

Replicas must have one in common. So with no `logins_key` it is derived from `receipts_key`, which they share already,
and only with neither is one made in the home. All of these decrypt, so setting a better one loses nothing.
"""

import base64
import secrets
from contextlib import nullcontext, suppress
from functools import lru_cache
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform import files, locks

FILE_NAME = "tokens/logins.key"


@lru_cache(maxsize=16)
def _cipher(secret: bytes) -> Fernet:
    key = HKDF(SHA256(), 32, salt=None, info=b"mcp-durable logins").derive(b"".join(secret.split()))
    return Fernet(base64.urlsafe_b64encode(key))


class Keys:
    def __init__(self, settings: Settings, home: Path) -> None:
        """Raises `OSError`."""
        found = [each.get_secret_value().encode() for each in settings.logins_key]
        if settings.receipts_key:
            with suppress(OSError) if found else nullcontext():
                found.append(Path(settings.receipts_key).expanduser().read_bytes())
        if not found and not (home / FILE_NAME).exists():
            with locks.editing(home):
                if not (home / FILE_NAME).exists():
                    files.write_atomically(home / FILE_NAME, secrets.token_hex(32).encode())
        with suppress(FileNotFoundError):
            found.append(files.read(home / FILE_NAME))
        self._ciphers = list(map(_cipher, found))

    def encrypt(self, purpose: list[str], value: JsonObject) -> bytes:
        """It decrypts only for the same `purpose`, so that nobody can move a login to another's row."""
        return self._ciphers[0].encrypt(jsontext.encode([purpose, value]))

    def decrypt(self, purpose: list[str], ciphertext: bytes) -> JsonObject | None:
        for cipher in self._ciphers:
            with suppress(InvalidToken):
                made_for, value = jsontext.loads(cipher.decrypt(ciphertext))
                return dict(value) if made_for == purpose else None
        return None

    def is_outdated(self, ciphertext: bytes) -> bool:
        """It was not made with the key that encrypts now."""
        try:
            self._ciphers[0].extract_timestamp(ciphertext)
        except InvalidToken:
            return True
        return False
