"""A remote entry's URL, headers and OAuth settings as options of `serve --url`, and as the entry's own keys again.

Any user can list a process's arguments, so whatever may be secret travels in the entry's `env`. It stays in the
client's own syntax there, and the client expands it as it did before.
"""

import re

from mcp_durable.catalog import credentials, entries, entry_form, forwarded, oauth, proxies, variables
from mcp_durable.catalog.clients import DIALECTS, URL_KEYS, codex, goose
from mcp_durable.catalog.clients.dialect import Dialect, put_at
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.jsontext import JsonObject, object_at

_TYPE_KEYS = ("type", "transportType", "transport")
_OWN_KEYS = tuple(key for dialect in DIALECTS.values() for key in dialect.remote_keys)
KEYS = (*_TYPE_KEYS, *URL_KEYS, "headers", "requestInit", *_OWN_KEYS, *oauth.ENTRY_KEYS)
"""All that say how to reach a remote server."""


def is_handed_over(variable: str) -> bool:
    return variable.startswith(("MCP_DURABLE_URL", "MCP_DURABLE_HEADER_", "MCP_DURABLE_OAUTH_"))


class Handover:
    """What `serve` needs to reach the server of a flattened entry. Raises `Unusable`."""

    def __init__(self, flat: JsonObject, dialect: Dialect, file: JsonObject) -> None:
        self._flat, self._dialect = flat, dialect
        self.env: dict[str, str] = {}
        self.reads: list[str] = []
        """The client's variables that `serve` expands itself."""

        url = entry_form.url_of(flat)
        is_private = bool(re.search(r"[?@${]", url)) or any(credentials.in_url(url))
        self.arguments = ["--url", self._out_of_sight("url", url) if is_private else url]
        written = entry_form.headers_of(flat)
        headers = {name: self._out_of_sight(f"header_{name}", value) for name, value in written.items()}
        for name, template in entry_form.headers_from_variables(flat).items():
            headers[name] = template
            self.reads += variables.environment_names(template)
        self.arguments += [word for name, value in headers.items() for word in ("--header", f"{name}: {value}")]
        self._add_login(oauth.settings_of(flat, dialect, file))
        if entry_form.transport_of(flat, dialect) == "sse":
            self.arguments.append("--sse")

    def _add_login(self, settings: JsonObject | None) -> None:
        if settings is None:
            self.arguments.append("--no-oauth")
            return
        for key, value in settings.items():
            text = oauth.as_option(value)
            if key == "client_secret" or (isinstance(value, str) and re.search(r"[${]", text)):
                text = self._out_of_sight(f"oauth_{key}", text)
            self.arguments += "--oauth", f"{key}={text}"

    def _out_of_sight(self, label: str, value: str) -> str:
        if self._dialect is goose.DIALECT and (template := self._for_serve_to_expand(value)):
            return template
        name = "MCP_DURABLE_" + re.sub(r"\W", "_", label.upper())
        while name in self.env:
            name += "_"
        self.env[name] = value
        return f"env:{name}"

    def _for_serve_to_expand(self, value: str) -> str | None:
        """Goose expands nothing in a local entry."""
        template = goose.template(value, self._flat, {})
        if not variables.references(template):
            return None
        written_out = re.sub(r"\$\{\w+\}", " ", template)
        if any(any(credentials.in_text(word)) for word in written_out.split()):
            raise Unusable('a secret stands beside a variable in its URL or a header. Move it to "envs"')
        return template


def make_local(body: JsonObject, holder: JsonObject, dialect: Dialect) -> None:
    """Codex rejects its whole file for one key of a remote entry beside a command."""
    for key in KEYS:
        if key in _TYPE_KEYS and isinstance(holder.get(key), str):
            holder[key] = dialect.stdio_type
        elif key not in _TYPE_KEYS and not (key == "oauth" and dialect.oauth.holds_state):
            holder.pop(key, None)
            body.pop(key, None)


def make_remote(body: JsonObject, holder: JsonObject, serve: proxies.Serve, dialect: Dialect) -> None:
    """Raises `Unusable`."""
    env = object_at(holder.pop(dialect.env_key, None))
    for key in (dialect.command_key, "args", "env_vars", "cwd"):
        holder.pop(key, None)

    def taken_back(value: str) -> str:
        return str(env.pop(value[4:], value)) if value.startswith(entries.HANDED_OVER) else value

    sse = "--sse" in serve.options
    holder["url" if sse else dialect.url_key] = taken_back(serve.option("--url") or "")
    type_key = next((key for key in _TYPE_KEYS if isinstance(holder.get(key), str)), None)
    if type_key or sse != (dialect.untyped_url == "sse"):
        holder[type_key or "type"] = "sse" if sse else dialect.http_type
    headers = entries.split_headers(serve.options.get("--header", ()))
    if dialect is codex.DIALECT:
        for name, value in headers.items():
            codex.add_header(holder, name, value, taken_back(value))
    elif headers:
        put_at(holder, dialect.headers_path, {name: taken_back(value) for name, value in headers.items()})
    options = None if serve.login is None else [option.partition("=") for option in serve.login]
    login = None if options is None else oauth.from_options([f"{key}={taken_back(value)}" for key, _, value in options])
    oauth.write(body, login, dialect)
    env = {name: value for name, value in env.items() if name not in forwarded.NETWORK}
    if env and dialect is not codex.DIALECT:  # Codex refuses an env beside a url
        holder[dialect.env_key] = env
