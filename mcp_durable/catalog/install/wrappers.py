"""One client entry with the proxy put in front of it, and taken out again, in the client's own dialect.

Which entries to wrap is left to `plans.py`. Keys that are not about the transport stay, so the client's own
restrictions still bind, and no header's value is moved onto a command line.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mcp_durable.catalog import credentials, entries, entry_form, proxies
from mcp_durable.catalog.clients import URL_KEYS, codex
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.units import spoken_number

_TYPE_KEYS = ("type", "transportType", "transport")
_REMOTE_KEYS = (*URL_KEYS, "headers", "requestInit", "oauth", *codex.REMOTE_KEYS)


@dataclass(frozen=True)
class Proxy:
    """How a client is to start us."""

    program: tuple[str, ...]
    home: str | None = None

    def serve(self, *arguments: str) -> list[str]:
        return [*self.program, "serve", *(("--home", self.home) if self.home else ()), *arguments]


def serve_in(body: object) -> proxies.Serve | None:
    """The proxy's command line, if this entry has one."""
    flat = entry_form.flattened(object_at(body))
    try:
        return proxies.find_serve(entry_form.command_of(flat)) if "command" in flat else None
    except Unusable:
        return None


def _holder(body: JsonObject) -> JsonObject:
    """The object in an entry that says how to reach the server."""
    outer = object_at(body, "transport") or body
    return object_at(outer, "command") or outer


def _set_command(holder: JsonObject, words: Sequence[str], dialect: Dialect) -> None:
    if dialect.command_is_list or isinstance(holder.get("command"), list):
        holder["command"] = list(words)
        holder.pop("args", None)
        return
    holder["path" if "path" in holder and "command" not in holder else "command"] = words[0]
    holder["args"] = list(words[1:])
    if not words[1:]:
        del holder["args"]


def with_command(body: JsonObject, words: Sequence[str], dialect: Dialect) -> JsonObject:
    body = copy.deepcopy(body)
    _set_command(_holder(body), words, dialect)
    return body


def with_client_timeout(body: JsonObject, file: JsonObject, dialect: Dialect) -> JsonObject:
    """An entry that starts the proxy, with `--client-timeout` at what the client's file allows that entry."""
    serve, flat = serve_in(body), entry_form.flattened(body)
    if serve is None or not serve.is_direct or dialect.call_timeout is None:
        return body
    seconds = dialect.call_timeout.seconds(flat, file)
    wanted = None if seconds is None else f"{spoken_number(round(seconds, 3))}s"
    if serve.option(proxies.CLIENT_TIMEOUT) == wanted:
        return body
    words = entry_form.command_of(flat)
    end = words.index("--", len(serve.before)) if serve.command else len(words)
    ours = _without_option(words[:end], proxies.CLIENT_TIMEOUT)
    if wanted:
        after = ours.index("serve", len(serve.before)) + 1
        ours[after:after] = proxies.CLIENT_TIMEOUT, wanted
    return with_command(body, [*ours, *words[end:]], dialect)


def _without_option(words: Sequence[str], option: str) -> list[str]:
    before = ["", *words]
    return [word for word, last in zip(words, before, strict=False) if option not in (last, word.partition("=")[0])]


def _remote_arguments(flat: JsonObject) -> tuple[list[str], dict[str, str], list[str]]:
    """Arguments, env and Codex's env_vars. Any user can list arguments, so values travel in the env.

    They stay in the client's own syntax, and the client expands them as it did before.
    """
    env: dict[str, str] = {}

    def handed_over(label: str, value: object) -> str:
        name = "MCP_DURABLE_" + re.sub(r"\W", "_", label.upper())
        while name in env:
            name += "_"
        env[name] = str(value)
        return f"env:{name}"

    url = next(str(flat[key]) for key in URL_KEYS if key in flat)
    private = re.search(r"[?@${]", url) or any(credentials.in_url(url))
    arguments = ["--url", handed_over("url", url) if private else url]
    written = object_at(flat, "requestInit", "headers") | object_at(flat, "headers")
    written |= object_at(flat, "http_headers")
    headers = {name: handed_over(f"header_{name}", value) for name, value in written.items() if value is not None}
    headers |= {name: f"${{{variable}:-}}" for name, variable in object_at(flat, "env_http_headers").items()}
    forwarded = list(object_at(flat, "env_http_headers").values())
    if bearer := flat.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{bearer}}}"
        forwarded.append(bearer)
    for name, value in headers.items():
        arguments += ["--header", f"{name}: {value}"]
    return arguments, env, forwarded


def wrapped(name: str, body: JsonObject, dialect: Dialect, proxy: Proxy) -> JsonObject:
    """Of an entry that `entry_form.translate` accepts. Keys that are not about the transport stay."""
    flat = entry_form.flattened(body)
    transport = entry_form.transport_of(flat, dialect)
    if transport == "stdio":
        return with_command(body, proxy.serve("--name", name, "--", *entry_form.command_of(flat)), dialect)
    arguments, env, forwarded = _remote_arguments(flat)
    body = with_command(body, proxy.serve("--name", name, *arguments, *["--sse"] * (transport == "sse")), dialect)
    holder = _holder(body)
    for key in _REMOTE_KEYS:
        holder.pop(key, None)
    for key in _TYPE_KEYS:
        if isinstance(holder.get(key), str):
            holder[key] = dialect.stdio_type
    if env:
        holder[dialect.env_key] = object_at(holder, dialect.env_key) | env
    if forwarded:
        holder["env_vars"] = list(dict.fromkeys(forwarded))
    return body


def unwrapped(body: JsonObject, serve: proxies.Serve, dialect: Dialect) -> JsonObject:
    """The entry that a wrapper stands for, worked out from the wrapper alone."""
    if serve.command:
        return with_command(body, serve.command, dialect)
    body = copy.deepcopy(body)
    holder = _holder(body)
    env = object_at(holder.pop(dialect.env_key, None))
    for key in ("command", "args", "env_vars"):
        holder.pop(key, None)

    def taken_back(value: str) -> str:
        return str(env.pop(value[4:], value)) if value.startswith(entries.HANDED_OVER) else value

    sse = "--sse" in serve.options
    url_key = "url" if sse else dialect.url_key
    holder[url_key] = taken_back(serve.option("--url") or "")
    type_key = next((key for key in _TYPE_KEYS if isinstance(holder.get(key), str)), None)
    if type_key or sse != (dialect.untyped_url == "sse"):
        holder[type_key or "type"] = "sse" if sse else dialect.http_type
    for name, value in entries.split_headers(serve.options.get("--header", ())).items():
        if dialect is codex.DIALECT:
            codex.add_header(holder, name, value, taken_back(value))
        else:
            holder.setdefault("headers", {})[name] = taken_back(value)
    if env and dialect is not codex.DIALECT:  # Codex refuses an env beside a url
        holder[dialect.env_key] = env
    return body


def merged_entry(words: Sequence[str], needs: Sequence[str], env: Mapping[str, str], dialect: Dialect) -> JsonObject:
    """A client passes on few variables by itself, so this entry asks it for those that the servers read."""
    body: JsonObject = {}
    if dialect.writes_stdio_type:
        body["type"] = dialect.stdio_type
    _set_command(body, words, dialect)
    spelling = {"editor": "${env:%s}", "opencode": "{env:%s}"}.get(dialect.syntax, "${%s:-}")
    if dialect.syntax != "none":
        env = {name: spelling % name for name in needs} | dict(env)
    elif needs:
        body["env_vars"] = list(needs)
    if env:
        body[dialect.env_key] = dict(env)
    return body
