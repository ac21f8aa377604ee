"""One client entry with the proxy put in front of it, and taken out again, in the client's own dialect.

Which entries to wrap is left to `plans.py`, and the keys of a remote entry to `remote.py`. Keys that are not about the
transport stay, so the client's own restrictions still bind.
"""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from mcp_durable.catalog import credentials, entry_form, forwarded, proxies, variables
from mcp_durable.catalog.clients import codex
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.install import remote
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.control import wrapper_tool
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.units import spoken_number
from mcp_durable.platform import environments


@dataclass(frozen=True)
class Proxy:
    """How a client is to start us."""

    program: tuple[str, ...]
    home: str
    environ: Mapping[str, str]
    """The installing user's, which says whether this machine needs a network proxy or certificates."""

    def serve(self, *arguments: str) -> list[str]:
        return [*self.program, "serve", "--home", self.home, *arguments]

    def as_in(self, serve: proxies.Serve, body: JsonObject, dialect: Dialect) -> "Proxy":
        """An entry keeps its home, since its journal is there, and its program unless that has moved."""
        home = serve.option("--home") or object_at(entry_form.flattened(body), dialect.env_key).get("MCP_DURABLE_HOME")
        has_moved = os.path.isabs(serve.before[0]) and not os.path.exists(serve.before[0])
        return replace(self, program=self.program if has_moved else serve.before, home=str(home or self.home))


def serve_in(body: object) -> proxies.Serve | None:
    """The proxy's command line, if this entry has one."""
    flat = entry_form.flattened(object_at(body))
    try:
        return proxies.find_serve(entry_form.command_of(flat)) if "command" in flat else None
    except Unusable:
        return None


def is_installed(serve: proxies.Serve) -> bool:
    """It has the form that `install` gives a wrapper."""
    return serve.is_plain_wrapper and "--name" in serve.options and "--config" not in serve.options


def _holder(body: JsonObject) -> JsonObject:
    """The object in an entry that says how to reach the server."""
    outer = object_at(body, "transport") or body
    return object_at(outer, "command") or outer


def with_command(body: JsonObject, words: Sequence[str], dialect: Dialect) -> JsonObject:
    body = copy.deepcopy(body)
    holder = _holder(body)
    if dialect.command_is_list or isinstance(holder.get("command"), list):
        holder["command"] = list(words)
        holder.pop("args", None)
        return body
    holder[next((key for key in ("command", "path") if key in holder), dialect.command_key)] = words[0]
    holder["args"] = list(words[1:])
    if not words[1:] and not dialect.needs_args:
        del holder["args"]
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


def with_program(body: JsonObject, serve: proxies.Serve, proxy: Proxy, dialect: Dialect) -> JsonObject:
    """An entry that starts the proxy directly, and now from where it is."""
    words = entry_form.command_of(entry_form.flattened(body))
    if serve.before == proxy.program:
        return body
    return with_command(body, [*proxy.program, *words[len(serve.before) :]], dialect)


def add_variables(body: JsonObject, values: Mapping[str, str], dialect: Dialect) -> None:
    """Those that the entry sets already stay."""
    holder = _holder(body)
    if values:
        holder[dialect.env_key] = dict(environments.merged(values, object_at(holder, dialect.env_key)))


def ask_for(body: JsonObject, names: Iterable[str], dialect: Dialect) -> None:
    """Have the client pass these variables on, where it has a way."""
    if key := dialect.env_names_key:
        present = _holder(body).get(key) or []
        if missing := [name for name in dict.fromkeys(names) if name not in codex.variable_names(present)]:
            _holder(body)[key] = [*present, *missing]
        return
    references = {name: variables.reference(name, dialect.syntax) for name in names}
    add_variables(body, {name: each for name, each in references.items() if each}, dialect)


def ask_for_network(body: JsonObject, proxy: Proxy, dialect: Dialect) -> None:
    """A list of names costs nothing, so it gets them all. An `env` gets only those that are in use here."""
    if dialect.passes_environment:
        return
    in_use = {environments.key(name): proxy.environ[name] for name in forwarded.NETWORK if proxy.environ.get(name)}
    if dialect.env_names_key:
        ask_for(body, forwarded.NETWORK, dialect)
    elif dialect.syntax in ("none", "secrets"):
        add_variables(body, {name: each for name, each in in_use.items() if not any(credentials.in_url(each))}, dialect)
    else:
        ask_for(body, in_use, dialect)


def wrapped(name: str, body: JsonObject, dialect: Dialect, proxy: Proxy, file: JsonObject) -> JsonObject:
    """Of an entry that `entry_form.translate` accepts. Raises `Unusable`."""
    flat = entry_form.flattened(body)
    if entry_form.transport_of(flat, dialect) == "stdio":
        body = with_command(body, proxy.serve("--name", name, "--", *entry_form.command_of(flat)), dialect)
    else:
        handover = remote.Handover(flat, dialect, file)
        body = copy.deepcopy(body)
        remote.make_local(body, _holder(body), dialect)
        body = with_command(body, proxy.serve("--name", name, *handover.arguments), dialect)
        add_variables(body, handover.env, dialect)
        ask_for(body, handover.reads, dialect)
        ask_for_network(body, proxy, dialect)
    for key in entry_form.allow_lists(flat):
        # An empty list offers nothing, and so it stays.
        if body.get(key) and wrapper_tool(name) not in body[key]:
            body[key] = [*body[key], wrapper_tool(name)]
    return body


def unwrapped(body: JsonObject, serve: proxies.Serve, dialect: Dialect) -> JsonObject:
    """The entry that a wrapper stands for, worked out from the wrapper alone. Raises `Unusable`."""
    if serve.command:
        body = with_command(body, serve.command, dialect)
    else:
        body = copy.deepcopy(body)
        remote.make_remote(body, _holder(body), serve, dialect)
    for key in entry_form.allow_lists(entry_form.flattened(body)):
        # With nothing left, a list would allow every tool in Goose.
        if isinstance(body.get(key), list):
            body[key] = [each for each in body[key] if each != wrapper_tool(serve.option("--name") or "")] or body[key]
    return body


def with_variables_of(old: JsonObject, new: JsonObject, dialect: Dialect) -> JsonObject:
    """A wrapper that is written anew keeps the variables that it had, but for those which hand its values over."""
    new, had = copy.deepcopy(new), _holder(old)
    kept = {name: value for name, value in object_at(had, dialect.env_key).items() if not remote.is_handed_over(name)}
    if kept or had.get(dialect.env_key) == {}:
        _holder(new)[dialect.env_key] = object_at(_holder(new), dialect.env_key) | kept
    if (key := dialect.env_names_key) and isinstance(had.get(key), list):
        asked = codex.variable_names(_holder(new).get(key, []))
        _holder(new)[key] = had[key]
        ask_for(new, asked, dialect)
    return new
