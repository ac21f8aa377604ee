"""An entry's OAuth settings: from any client's spelling to ours, on `serve`'s command line, and back.

Values stay as they are written here, variables and all. Logging in is left to `upstream/`.
"""

import re
from collections.abc import Sequence

from mcp_durable.catalog.clients import DIALECTS
from mcp_durable.catalog.clients.dialect import CREDENTIALS, Dialect, put_at, value_at
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.jsontext import JsonObject, object_at

KEYS = ("client_id", "client_secret", "scopes", "redirect_uri", "callback_port", "client_metadata_url", "resource")

_SPELLINGS = {key.replace("_", ""): key for key in KEYS} | {"scope": "scopes", "callbackurl": "redirect_uri"}
_PATHS = {path: key for dialect in DIALECTS.values() for key, path in dialect.oauth.paths.items()}
ENTRY_KEYS = tuple(dict.fromkeys(("oauth", *(path.partition(".")[0] for path in _PATHS))))
"""The keys of an entry that hold such settings."""


def _our_name(key: str) -> str | None:
    return _SPELLINGS.get(key.lower().replace("_", ""))


def _written(entry: JsonObject, dialect: Dialect) -> JsonObject:
    return object_at(entry, "auth") | ({} if dialect.oauth.holds_state else object_at(entry, "oauth"))


def _checked(key: str, value: object) -> object:
    if key == "callback_port":
        if not re.fullmatch(r"[1-9][0-9]{0,4}", str(value)) or int(str(value)) >= 2**16:
            raise Unusable("its OAuth callback port must be a number from 1 to 65535")
        return int(str(value))
    if key == "scopes" and isinstance(value, str):
        return value.split()
    if key == "scopes" and isinstance(value, list) and all(isinstance(each, str) for each in value):
        return value
    if key == "scopes" or isinstance(value, dict | list | bool):
        raise Unusable(f"its OAuth {key} must be text")
    return str(value)


def settings_of(entry: JsonObject, dialect: Dialect, file: JsonObject) -> JsonObject | None:
    """Of a flattened entry, under our names. `None` where OAuth is turned off. Raises `Unusable`."""
    if not isinstance(entry.get("oauth", {}), dict | bool):
        raise Unusable('"oauth" must be an object, or false')
    if not isinstance(entry.get("auth", {}), dict) and entry["auth"] != "oauth":
        raise Unusable(CREDENTIALS)
    written = _written(entry, dialect)
    if entry.get("oauth") is False or written.get("enabled") is False:
        return None
    pairs = [(key, value_at(entry, path)) for path, key in _PATHS.items() if not path.startswith("oauth.")]
    pairs += [(_our_name(key) or "", value) for key, value in written.items()]
    found = {key: value for key, value in pairs if key and value not in (None, "", [])}
    # A client that is already registered is so with the redirect that this editor would use.
    if found.keys() & {"client_id", "callback_port"} and "redirect_uri" not in found:
        file_wide = {key: file[name] for key, name in dialect.oauth.file_wide.items() if name in file}
        found = {**dialect.oauth.implied, **file_wide, **found}
    return {key: _checked(key, found[key]) for key in KEYS if key in found}


def not_carried(entry: JsonObject, dialect: Dialect) -> list[str]:
    """The settings that `login` has no way to honour, such as an endpoint that is not discovered."""
    return [key for key, value in _written(entry, dialect).items() if value and key != "enabled" and not _our_name(key)]


def from_options(options: Sequence[str]) -> JsonObject:
    """Each is the KEY=VALUE of an `--oauth`. Raises `Unusable`."""
    pairs = [option.partition("=") for option in options]
    if not all(equals and key in KEYS for key, equals, _ in pairs):
        raise Unusable(f"an --oauth is not KEY=VALUE, with one of these keys: {', '.join(KEYS)}")
    return {key: _checked(key, value) for key, _, value in pairs}


def as_option(value: object) -> str:
    return " ".join(value) if isinstance(value, list) else str(value)


def write(entry: JsonObject, settings: JsonObject | None, dialect: Dialect) -> None:
    """In the client's own spelling."""
    keys = dialect.oauth
    if settings is None:
        entry["oauth"] = keys.off
        return
    for key, value in settings.items():
        if value != keys.implied.get(key):
            camel_case = re.sub(r"_(.)", lambda found: found[1].upper(), key)
            is_joined = key == "scopes" and keys.scopes_are_text
            put_at(entry, keys.paths.get(key, f"oauth.{camel_case}"), as_option(value) if is_joined else value)
