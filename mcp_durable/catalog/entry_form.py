"""An entry in any client's dialect, translated into our own form: checked, with no variable expanded yet.

Our form is the `mcpServers` entry that `servers` writes and `schema.Server` describes.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcp_durable.catalog import forwarded, oauth, variables
from mcp_durable.catalog.clients import (
    CLIENT_ONLY,
    DISABLED_TOOLS_KEYS,
    ENABLED_TOOLS_KEYS,
    ENV_KEYS,
    ENV_NAMES_KEYS,
    STARTUP_TIMEOUT_KEYS,
    URL_KEYS,
    cline,
    codex,
    continue_,
    copilot,
    goose,
    zed,
)
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats.documents import nearest
from mcp_durable.catalog.variables import NotAServer, Unusable
from mcp_durable.core.jsontext import JsonObject, is_number, object_at
from mcp_durable.core.plain import printable
from mcp_durable.platform import shells

_OUR_FLAGS = ("trust_annotations", "inherit_env", "pin")
_TRANSPORTS = {"stdio": "stdio", "local": "stdio", "sse": "sse"} | dict.fromkeys(
    ("http", "streamablehttp", "streamable", "remote"), "http"
)


def flattened(body: JsonObject) -> JsonObject:
    """Without Cline's `transport` and Zed's older `command` object, with Goose's `cmd` as `command`, and no nulls."""
    flat = goose.flat(zed.with_plain_command(cline.flat(body)))
    return {key: value for key, value in flat.items() if value is not None}


def _text(value: object, what: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise Unusable(f"{what} must be text")
    return str(value)


def _texts(body: JsonObject, *keys: str) -> list[str]:
    for key in keys:
        if not isinstance(body.get(key, []), list):
            raise Unusable(f'"{key}" must be a list, such as ["one", "two"]')
    return [_text(item, f'each item of "{key}"') for key in keys for item in body.get(key, [])]


def _table(body: JsonObject, *keys: str) -> dict[str, str]:
    for key in keys:
        if not isinstance(body.get(key, {}), dict):
            raise Unusable(f'"{key}" must be an object, such as {{"NAME": "value"}}')
    pairs = ((key, name, value) for key in keys for name, value in body.get(key, {}).items())
    return {name: _text(value, f'"{name}" in "{key}"') for key, name, value in pairs if value is not None}


def _flag(body: JsonObject, key: str, default: bool) -> bool:
    if not isinstance(value := body.get(key, default), bool):
        raise Unusable(f'"{key}" must be true or false, without quotes')
    return value


def is_disabled(entry: Listed) -> bool:
    body = object_at(entry.body)
    return entry.switched_off or body.get("disabled") is True or body.get("enabled") is False


def command_of(body: JsonObject) -> list[str]:
    """The program and its arguments, from a flattened entry."""
    command, args = body["command"], _texts(body, "args")
    if isinstance(command, list):
        words = _texts(body, "command")
    elif not isinstance(command, str):
        raise Unusable('"command" must be text')
    elif not args and " " in command and not os.path.exists(command) and _is_bare(command.split(" ")[0]):
        try:
            words = shells.split(command)  # Cursor takes a whole command line here
        except ValueError:
            raise Unusable('"command" has a quote that is never closed') from None
    else:
        words = [command]
    if not words or not words[0].strip():
        raise Unusable('"command" is empty')
    return words + args


def _is_bare(word: str) -> bool:
    """A program, and not the first part of a path that has a space in it."""
    return word.startswith('"') or os.path.isfile(word) or not any(mark in word for mark in "/\\{")


def transport_of(body: JsonObject, dialect: Dialect) -> str:
    """Of a flattened entry."""
    has_url = any(key in body for key in URL_KEYS)
    written = next((body[key] for key in ("type", "transportType", "transport") if key in body), None)
    if written in goose.BUILT_IN:
        raise NotAServer("it is part of the client, and no server that another program can start")
    if isinstance(written, str):
        transport = _TRANSPORTS.get(re.sub(r"[\s_-]", "", written.lower()))
        if transport is None:
            raise Unusable(f'its type "{written[:40]}" is not supported. Use "stdio", "http" or "sse"')
        if transport == "stdio" and "command" not in body:
            raise Unusable(f'its type is "{written}", and it has no "command"')
        if transport != "stdio" and not has_url:
            raise Unusable(f'its type is "{written}", and it has no "url"')
        return transport
    if "command" in body and has_url:
        raise Unusable('it has both a "command" and a "url". Keep one, or say which with "type"')
    if "command" in body:
        return "stdio"
    if has_url:
        return dialect.untyped_url
    if zed.is_from_extension(body):
        raise Unusable("an editor extension provides it, so only the editor can start it")
    typo = next((key for key in body if nearest(key, ("command", "url"), cutoff=0.75)), None)
    raise Unusable('it has neither a "command" nor a "url"' + (f'. Is "{typo}" mistyped?' if typo else ""))


def _local(body: JsonObject, dialect: Dialect) -> JsonObject:
    written = _table(body, *ENV_KEYS)
    env = {name: variables.translate(value, dialect.syntax) for name, value in written.items()}
    if dialect is copilot.DIALECT:
        env = copilot.with_references(env)
    # `${X}` in an argument, with X in the entry's own env, is how mcp-remote and shells are given a value.
    childs = {name for name, value in env.items() if name not in variables.environment_names(value)}
    command, *args = command_of(body)
    names = {key: codex.variable_names(body[key]) for key in ENV_NAMES_KEYS if key in body}
    # These are passed on if they are set, and cost the entry nothing if they are not.
    network = [name for name in forwarded.NETWORK if env.get(name) in (f"${{env:{name}}}", f"${{{name}:-}}")]
    form: JsonObject = {
        "command": variables.translate(command, dialect.syntax),
        "args": [variables.translate(each, dialect.syntax, argument=True, childs=childs) for each in args],
        "env": {name: value for name, value in env.items() if name not in network},
        "env_vars": _texts(names, *ENV_NAMES_KEYS) + network,
    }
    for key in ("cwd", "envFile"):
        form[key] = variables.translate(_text(body.get(key, ""), f'"{key}"'), dialect.syntax)
    return {key: value for key, value in form.items() if value}


def url_of(body: JsonObject) -> str:
    """Of a flattened entry, as it is written."""
    return _text(next(body[key] for key in URL_KEYS if key in body), '"url"')


def headers_of(body: JsonObject) -> dict[str, str]:
    """The same. Those that Codex takes from variables are not among them."""
    nested = object_at(body, "requestInit", "headers") | continue_.headers_of(body)
    return _table({"headers": nested}, "headers") | _table(body, "headers", "http_headers")


def headers_from_variables(body: JsonObject) -> dict[str, str]:
    """In our syntax."""
    headers = {name: f"${{{variable}:-}}" for name, variable in _table(body, "env_http_headers").items()}
    if "bearer_token_env_var" in body:
        headers["Authorization"] = f"Bearer ${{{_text(body['bearer_token_env_var'], 'the bearer variable')}}}"
    return headers


def _remote(body: JsonObject, dialect: Dialect, file: JsonObject) -> JsonObject:
    def ours(text: str) -> str:
        if dialect is goose.DIALECT:
            return goose.template(text, body, _table(body, *ENV_KEYS))
        return variables.translate(text, dialect.syntax)

    form: JsonObject = {"url": ours(url_of(body))}
    if headers := {name: ours(value) for name, value in headers_of(body).items()} | headers_from_variables(body):
        form["headers"] = headers
    login = oauth.settings_of(body, dialect, file)
    if login is None:
        form["oauth"] = False
    elif login:
        form["oauth"] = {key: ours(value) if isinstance(value, str) else value for key, value in login.items()}
    return form


def allow_lists(body: JsonObject) -> list[str]:
    """The keys of a flattened entry that leave out every tool which they do not name. Codex's `tools` is a table."""
    present = (
        key for key in ENABLED_TOOLS_KEYS if key in body and not (key == "tools" and isinstance(body[key], dict))
    )
    return [key for key in present if key != "tools" or "*" not in _texts(body, key)]


def _options(body: JsonObject) -> JsonObject:
    form: JsonObject = {key: _flag(body, key, False) for key in _OUR_FLAGS if key in body}
    for key, seconds in STARTUP_TIMEOUT_KEYS:
        if key in body and not (is_number(body[key]) and 0 <= body[key] < 10**9):
            raise Unusable(f'"{key}" must be a number, without quotes, that is not negative')
        if body.get(key):
            form["startup_timeout_sec"] = body[key] * seconds
    if "protocolEra" in body:
        if body["protocolEra"] not in ("auto", "modern", "legacy"):
            raise Unusable('"protocolEra" must be "auto", "modern" or "legacy"')
        form["protocolEra"] = body["protocolEra"]
    if keys := allow_lists(body):
        form["enabled_tools"] = [name.partition("(")[0] for name in _texts(body, *keys)]  # Gemini takes `name(…)`
    if hidden := _texts(body, *DISABLED_TOOLS_KEYS):
        form["disabled_tools"] = hidden
    return form


def _check_keys(body: JsonObject) -> None:
    """Clients have keys of their own, so only a near miss of a safeguard counts as a mistake."""
    if "durable" in body:
        raise Unusable('"durable" belongs at the top of the file, not in a server')
    for key in body.keys() - {*_OUR_FLAGS, "disabled", *DISABLED_TOOLS_KEYS}:
        if key.lower().startswith(("trust_", "trusta", "trust-", "inher", "disab")) and (
            meant := nearest(key, (*_OUR_FLAGS, "disabled", "disabled_tools"), cutoff=0.85)
        ):
            raise Unusable(f'unknown key "{key}". Did you mean "{meant}"?')


def translate(entry: Listed, dialect: Dialect) -> JsonObject:
    """Raises `Unusable`."""
    if not entry.name.strip() or printable(entry.name) != entry.name:
        raise Unusable("its name is empty or holds a control character")
    if not isinstance(entry.body, dict):
        raise Unusable('an entry is an object, such as {"command": "notes-mcp"}')
    body = flattened(entry.body)
    _check_keys(body)
    if held := next((key for key in CLIENT_ONLY if key.is_in(body)), None):
        raise Unusable(held.reason)
    transport = transport_of(body, dialect)
    form = _local(body, dialect) if transport == "stdio" else {"type": transport} | _remote(body, dialect, entry.file)
    form |= _options(body)
    if _flag(body, "disabled", False) or not _flag(body, "enabled", True) or entry.switched_off:
        form["disabled"] = True
    return form


def templates(value: Any) -> Iterator[str]:
    """Every text in a form."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from templates(item)


def moved(form: Any, beside: Path, folder: str | None) -> Any:
    """A form that means the same in another file: what was relative to its own is spelled out."""
    if isinstance(form, dict):
        return {key: moved(item, beside, folder) for key, item in form.items()}
    if isinstance(form, list):
        return [moved(item, beside, folder) for item in form]

    def anchored(found: re.Match[str]) -> str:
        return f"${{file:{beside / found[1]}}}" if found[1] else folder or found[0]

    relative = r"(?<!\$)\$\{(?:workspaceFolder|workspaceRoot|file:([^~{}][^{}]*))\}"
    return re.sub(relative, anchored, form) if isinstance(form, str) else form
