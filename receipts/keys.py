"""Ed25519 keys, in PEM."""

import base64
import hashlib
import re

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from receipts import chain

_PUBLIC_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----")
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)


class BadKey(ValueError):
    """Its message is a predicate, to follow the file's name."""


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def public_keys(pem: bytes) -> list[Ed25519PublicKey]:
    """Every key in a file of one or more."""
    try:
        found = [serialization.load_pem_public_key(block) for block in _PUBLIC_PEM.findall(pem)]
    except _UNREADABLE:
        raise BadKey("holds a damaged public key") from None
    if not found:
        raise BadKey("holds a private key, not a public one" if b"PRIVATE KEY" in pem else "holds no public key in PEM")
    keys = [key for key in found if isinstance(key, Ed25519PublicKey)]
    if len(keys) < len(found):
        raise BadKey("holds a key that is not Ed25519")
    return keys


def new_private_key() -> bytes:
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Ed25519PrivateKey.generate().private_bytes(*form)


class Signer:
    def __init__(self, pem: bytes) -> None:
        try:
            key = serialization.load_pem_private_key(pem.removeprefix(b"\xef\xbb\xbf"), password=None)
        except _UNREADABLE:
            raise BadKey("is not an unencrypted private key in PEM") from None
        if not isinstance(key, Ed25519PrivateKey):
            raise BadKey("is not an Ed25519 key")
        self._key = key
        public = key.public_key()
        self.key_id = key_id(public)
        self.public_pem = public.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        ).decode()

    def sign(self, payload: bytes) -> str:
        return base64.b64encode(self._key.sign(chain.signed_bytes(payload))).decode()

    def line(self, payload: bytes) -> bytes:
        return chain.line(payload, self.key_id, self.sign(payload))
