"""From an entry in our form to a `ServerEntry`: variables expanded, files read, the result checked.

Clients' dialects are left to `entry_form.py`, and which entries count to `loading.py`. What no process or HTTP request
could carry is refused here, in words that quote no value.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from mcp_durable.catalog import credentials, oauth, variables
from mcp_durable.catalog.entry_form import templates
from mcp_durable.catalog.model import ServerEntry
from mcp_durable.catalog.variables import Scope, Unusable
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform import environments, paths

OUR_VARIABLES = "MCP_DURABLE_"
HANDED_OVER = f"env:{OUR_VARIABLES}"
"""Starts a `--url` or `--header` value that names a variable, in a spelling that no client expands."""

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_UNPASSABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_RUNNERS = re.compile(r"npx|bunx|pnpx|pnpm|uvx?|pipx|node|bun|deno|tsx|env|sh|bash|cmd|py|python[\d.]*")
_RUNNER_WORDS = ("-y", "--yes", "-q", "--quiet", "-m", "-u", "-B", "-I", "-S", "run", "tool", "dlx", "exec", "/c")


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or " " in url:
        raise Unusable("its URL must look like https://host/path, with no space or line break")


def check_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise Unusable("a header's name is empty, or holds a space or another character that HTTP forbids")
        if odd := re.search(r"[^\t -~]", value):
            what = "a line break" if odd[0] in "\r\n" else f"the character U+{ord(odd[0]):04X}"
            raise Unusable(f'the header "{name}" holds {what}, which HTTP forbids')


def check_process(command: Sequence[str], env: Mapping[str, str]) -> None:
    if not command[0]:
        raise Unusable("its command is empty")
    if any(not name or "=" in name for name in env):
        raise Unusable('a name in its "env" is empty or holds "="')
    if any(_UNPASSABLE.search(text) for text in (*command, *env, *env.values())):
        raise Unusable("its command or environment holds a NUL or a broken character, which no program takes")


def included_files(form: JsonObject, scope: Scope) -> list[Path]:
    """The other files that an entry reads. Raises `Unusable` where a variable hides which."""
    named = [each for text in templates(form) for each in variables.references(text)]
    files = [scope.path(each[5:], scope.beside) for each in named if each.startswith("file:")]
    return [*files, scope.path(form["envFile"])] if "envFile" in form else files


def _local(entry: ServerEntry, form: JsonObject, scope: Scope) -> ServerEntry:
    asked_for = [name for name in form.get("env_vars", ()) if name in scope.environ]
    env = environments.merged({name: scope.expand(f"${{env:{name}}}") for name in asked_for})
    if "envFile" in form:
        path = scope.path(form["envFile"])
        from_file = scope.variables_in(path)
        env.update(from_file)
        scope.used |= {f"envFile:{name}": value for name, value in from_file.items()}
    env.update({name: scope.expand(value) for name, value in form.get("env", {}).items()})
    command = (scope.with_home(scope.expand(form["command"])), *map(scope.expand, form.get("args", ())))
    cwd = str(scope.path(form["cwd"])) if "cwd" in form else None
    check_process((*command, cwd or ""), env)
    return replace(entry, command=command, env=dict(env), cwd=cwd, folder=paths.real(cwd) if cwd else entry.folder)


def _header_parts(template: str, scope: Scope) -> list[str]:
    parts = [scope.expand(each) for each in variables.around_principal(template)]
    parts[0] = parts[0].lstrip(" \t")
    parts[-1] = parts[-1].rstrip(" \t")
    return parts


def _remote(entry: ServerEntry, form: JsonObject, scope: Scope) -> ServerEntry:
    url = scope.expand(form["url"]).strip()
    parts = {name: _header_parts(value, scope) for name, value in form.get("headers", {}).items()}
    headers = {name: variables.PRINCIPAL.join(each) for name, each in parts.items()}
    check_url(url)
    check_headers(headers)
    written = jsontext.object_at(form, "oauth")
    login = {key: scope.expand(value) if isinstance(value, str) else value for key, value in written.items()}
    return replace(
        entry,
        url=url,
        headers={name: value for name, value in headers.items() if value},
        around_principal={name: each for name, each in parts.items() if len(each) > 1},
        oauth=None if form.get("oauth") is False else login,
    )


def resolve(name: str, form: JsonObject, scope: Scope) -> ServerEntry:
    """An entry that still lacks its identity, which depends on where it was found. Raises `Unusable`."""
    entry = ServerEntry(
        name=name,
        identity="",
        transport=form.get("type", "stdio"),
        inherit_env=form.get("inherit_env", False),
        era=form.get("protocolEra", "auto"),
        startup_timeout=float(form.get("startup_timeout_sec", ServerEntry.startup_timeout)),
        trust_annotations=form.get("trust_annotations", True),
        pin=form.get("pin", False),
        enabled_tools=frozenset(form["enabled_tools"]) if "enabled_tools" in form else None,
        disabled_tools=frozenset(form.get("disabled_tools", ())),
        environ=scope.environ,
        folder=paths.real(scope.workspace),
    )
    entry = (_local if entry.transport == "stdio" else _remote)(entry, form, scope)
    secrets, origins = credentials.gather(
        command=entry.command, env=entry.env, url=entry.url, headers=entry.headers, used=scope.used
    )
    if entry.inherit_env and entry.command:
        passed_on = (each for pair in scope.environ.items() for each in credentials.in_inherited(*pair))
        secrets, origins = credentials.worth_hiding((*secrets, *passed_on)), (*origins, "env:*")
    if client_secret := (entry.oauth or {}).get("client_secret"):
        secrets = credentials.worth_hiding((*secrets, client_secret))
    return replace(entry, secrets=secrets, credential_origin=origins)


def _handed_over(value: str) -> str:
    return f"${{{value}}}" if value.startswith(HANDED_OVER) else value


def handed_over_in(argument: str) -> list[str]:
    """The variables that one of `serve`'s arguments names in that way."""
    return re.findall(rf"env:({OUR_VARIABLES}\w+)", argument)


def split_headers(headers: Sequence[str]) -> dict[str, str]:
    pairs = [header.partition(":") for header in headers]
    if not all(colon for _, colon, _ in pairs):
        raise Unusable("a --header has no colon. Write it as 'Name: value'")
    return {name.strip(" "): value.strip(" ") for name, _, value in pairs}


def _login_form(options: Sequence[str]) -> JsonObject:
    settings = oauth.from_options(options)
    secret = settings.get("client_secret", HANDED_OVER)
    if not secret.startswith((HANDED_OVER, "${")):
        raise Unusable(
            f"any user can list a command line. Put the secret in a variable: client_secret={HANDED_OVER}NAME"
        )
    return {key: _handed_over(value) if isinstance(value, str) else value for key, value in settings.items()}


def command_line_form(
    command: Sequence[str],
    url: str | None,
    headers: Sequence[str],
    transport: Literal["http", "sse"],
    login: Sequence[str] | None = (),
) -> JsonObject:
    """The entry that `serve`'s arguments describe. `login` is each `--oauth`, or `None` for `--no-oauth`.

    The shell has already expanded a command.
    """
    if bool(command) == (url is not None):
        raise Unusable("give either a command after -- or a --url" + (", not both" if command else ""))
    if url is not None:
        values = {name: _handed_over(value) for name, value in split_headers(headers).items()}
        form = {"type": transport, "url": _handed_over(url), "headers": values}
        return form | {"oauth": False if login is None else _login_form(login)}
    if headers or transport == "sse" or login is None or login:
        raise Unusable("--header, --oauth and --sse go with --url, not with a command")
    program, *args = map(variables.literal, command)
    return {"command": program, "args": args, "inherit_env": True}


def wrapped_identity(name: str | None, entry: ServerEntry) -> str:
    return jsontext.digest(["name", name] if name else ["line", entry.command, entry.url])


def _stem(word: str) -> str:
    """The last part of a path that says something: `notes/dist/index.js` is `notes`."""
    *folders, last = re.split(r"[/\\]", word.rstrip("/\\"))
    last = re.sub(r"(?<=.)[@=\[].*|\.(?:(?i:exe|cmd|bat)|py|[mc]?js|ts|sh)$", "", last)
    telling = (each for each in reversed(folders) if each not in ("", ".", "..", "dist", "build", "lib", "src"))
    return next(telling, last) if last == "index" else last


def derived_name(entry: ServerEntry) -> str:
    """From the program, the package that it runs or the host: never from where a secret may stand."""
    if entry.url:
        labels = (urlsplit(entry.url).hostname or "").split(".")
        numeric = labels[-1].isdigit() or ":" in labels[-1]
        word = "remote" if numeric else labels[-2:][0]
    else:
        word = _stem(entry.command[0])
        for argument in entry.command[1:]:
            if not _RUNNERS.fullmatch(word) or (argument.startswith("-") and argument not in _RUNNER_WORDS):
                break
            if argument not in _RUNNER_WORDS and not re.match(r"\w+=[^=]|.*://|.*\s", argument):
                word = _stem(argument)
    if any(secret in word or word in secret.split(".") for secret in entry.secrets if "/" not in secret):
        return "server"
    return re.sub(r"[^A-Za-z0-9_-]+", "-", word).strip("-")[:32] or "server"
