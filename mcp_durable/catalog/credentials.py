"""Which values in an entry are secrets, judged by their names and their shapes.

What this finds is blanked out of logs and of whatever is shown, so in doubt a value is a secret. Telling a credential
from where a call goes needs the opposite caution, and is left to `targets.py`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, unquote_plus

from mcp_durable.core.jsontext import object_at
from mcp_durable.core.plain import SHORT_SECRET, printable, redacted
from mcp_durable.platform import shells

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|signature|bearer|apikey|auth(?!or(?!iz))"
    r"|(?<![a-z])(?:key|pass|pat|pw|dsn|sig|session)(?![a-z])|[_-]pwd|(?-i:[a-z]Key)",
    re.IGNORECASE,
)
_NAMES_A_THING = re.compile(r"(?:file|path|dir|url|uri|type|mode|method|enabled|sock|tokens)$", re.IGNORECASE)
_HARMLESS_NAME = re.compile(r"env:(?:HOME|USER|USERNAME|LOGNAME|PATH|PWD|SHELL|LANG|TZ|TERM|\w*(?:HOST|PORT))")
_HARMLESS = re.compile(
    r"true|false|enabled|disabled|production|development|localhost|default"
    r"|(?:~|\.{1,2}|[A-Z]:)?[/\\][^+=]*|[\w+]+://\S*",
    re.IGNORECASE,
)
_SWITCHES = ("true", "false", "yes", "off", "none", "null", "auto", "basic")
_PLAIN_HEADERS = ("accept", "accept-language", "content-type", "user-agent", "host", "origin")
_TOKEN_SHAPE = re.compile(
    r"(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|ntn|hf|whsec)[-_][\w-]{8,}|(?:AKIA|AIza|eyJ)[\w.-]{12,}"
    r"|(?=[^\d]*\d)(?=.*[A-Za-z0-9]{20})(?=.*[A-Za-z])[\w+=-]{24,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
_URL = re.compile(r"://(?:([^\s/@:]*+)(?::([^\s/]*))?@)?[^\s/?#]*+([^\s?#]*+)(?:\?([^\s#]*+))?")
_ASSIGNED = re.compile(r"""(?<![\w-])([\w-]++)(?:=|"?:[ \t]*+)["']?+((?:(?:Bearer|Basic) )?[^\s"';&]++)""")
_FLAGGED = re.compile(r"""(?<!\S)(--?[\w-]++)[ \t]++["']?+([^\s"'-][^\s"']*+)""")
_REFERENCE = re.compile(r"\$\{|\{(?:env|file):|env:MCP_DURABLE_|(?:^| )\$[A-Z_][A-Z\d_]*$")
_DEFAULTED = re.compile(r"\$\{(?:env:)?(\w++):-([^{}]++)\}")
_SCHEME = re.compile(r"(?:bearer|basic|token|bot)\s+", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_THING.search(name)


def in_url(text: str) -> Iterator[str]:
    """Passwords, query values and tokens in the path, of every URL in the text."""
    for user, password, path, query in _URL.findall(text):
        if password:
            yield from (password, unquote(password))
        elif len(user) >= 16:  # a token in the place of a name
            yield user
        yield from (part for part in path.split("/") if _TOKEN_SHAPE.fullmatch(part))
        for name, _, value in (pair.partition("=") for pair in query.split("&")):
            if is_secret_name(name) or (len(value) >= 8 and not _HARMLESS.fullmatch(value)):
                yield from (value, unquote_plus(value))


def in_text(text: str) -> Iterator[str]:
    yield from in_url(text)
    if _TOKEN_SHAPE.fullmatch(text):
        yield text
    for name, value in _ASSIGNED.findall(text) + _FLAGGED.findall(text) + _DEFAULTED.findall(text):
        if is_secret_name(name) or _TOKEN_SHAPE.fullmatch(value):
            yield from (value, _SCHEME.sub("", value, count=1))


def in_value(name: str, value: str, *, suspect: bool = False) -> list[str]:
    """A `suspect` value is a secret unless it is plainly harmless."""
    whole = is_secret_name(name) and value.lower() not in ("true", "false", "enabled", "disabled")
    if whole or (suspect and len(value) >= 8 and not _HARMLESS.fullmatch(value)):
        return [value, _SCHEME.sub("", value, count=1), *in_text(value)]
    return list(in_text(value))


def in_inherited(name: str, value: str) -> list[str]:
    """A whole environment is mostly harmless, so only a name or a URL counts as evidence."""
    return in_value(name, value) if is_secret_name(name) and "SESSION_" not in name else list(in_url(value))


def in_command(command: Sequence[str]) -> Iterator[str]:
    for before, word in zip(("", *command), command, strict=False):
        is_value = before.startswith("-") and "=" not in before and not word.startswith("-")
        names_itself = before == "--oauth" and re.match(r"[a-z_]+=.", word)  # as `serve` takes it
        yield from in_value(before if is_value and not names_itself else "", word)


def gather(
    *,
    command: Sequence[str] = (),
    env: Mapping[str, str],
    url: str = "",
    headers: Mapping[str, str],
    used: Mapping[str, str],
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """An entry's secrets, and where they come from. `used` is what its variables gave, by origin."""
    found = {
        origin: in_value(origin, value, suspect=True)
        for origin, value in used.items()
        if not _HARMLESS_NAME.fullmatch(origin)
    }
    from_variables = [value for values in found.values() for value in values if value]
    written = {"catalog:args": list(in_command(command)), "catalog:url": list(in_url(url))}
    written |= {f"catalog:env.{name}": in_value(name, value) for name, value in env.items()}
    for name, value in headers.items():
        written[f"catalog:headers.{name}"] = in_value(name, value, suspect=name.lower() not in _PLAIN_HEADERS)
    origins = [origin for origin, values in found.items() if any(values)]
    for origin, values in written.items():
        literals = (value for value in values if value and not _REFERENCE.search(value))
        if any(not any(each in value for each in from_variables) for value in literals):
            origins.append(origin)
    return worth_hiding([*from_variables, *(each for values in written.values() for each in values)]), tuple(origins)


def worth_hiding(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for each in values if len(each) >= SHORT_SECRET and not _REFERENCE.search(each)))


def short_ones(command: Sequence[str], values: Mapping[str, str], url: str) -> tuple[str, ...]:
    """Those that `worth_hiding` leaves out, such as a PIN. Nothing but its name shows that one is a secret."""
    found = [*in_command(command), *in_url(url), *(each for pair in values.items() for each in in_inherited(*pair))]
    return tuple(each for each in found if 2 < len(each) < SHORT_SECRET and each.lower() not in _SWITCHES)


def shown(words: Sequence[str], secrets: Iterable[str] = ()) -> str:
    """A command line or a URL with its secrets blanked, the short ones too."""
    known, masked = tuple(secrets), []
    for before, word in zip(("", *words), words, strict=False):
        own = [each for each in in_command((before, word)) if each in word and each and not _REFERENCE.search(each)]
        word = redacted(word, (*known, *worth_hiding(own)))
        for short in own:
            word = re.sub(rf"(?<![^\s=:\"']){re.escape(short)}(?![^\s@&;\"'])", "***", word)
        masked.append(word if re.fullmatch(r"[^\s'\"]+", word) else shells.quoted(word))
    return " ".join(masked)


def in_form(form: Mapping[str, Any]) -> tuple[str, ...]:
    """The secrets that are written out in an entry whose variables are not expanded."""
    command = [form.get("command", ""), *form.get("args", ())]
    env, headers = form.get("env", {}), form.get("headers", {})
    handed_over = {name: value for name, value in env.items() if name.startswith("MCP_DURABLE_HEADER_")}
    found, _ = gather(command=command, env=env, url=form.get("url", ""), headers=headers | handed_over, used={})
    return worth_hiding((*found, object_at(form, "oauth").get("client_secret", "")))


def described(form: Mapping[str, Any]) -> list[str]:
    """What an entry would do, for a person who is about to agree to it.

    Only a single plain word is ever blanked, so that a command cannot hide by posing as a secret.
    """

    def blanked(line: str, secrets: Iterable[str]) -> str:
        words = [each for each in secrets if re.fullmatch(r"[\w.+=/~!@#%^*-]{4,}", each)]
        return printable(redacted(line, words))

    command = [form["command"], *form.get("args", ())] if "command" in form else []
    lines = [blanked(shells.command_line(command) or form["url"], in_command(command or [form["url"]]))]
    lines += [blanked(f"env {k}={v}", in_value(k, v)) for k, v in form.get("env", {}).items()]
    lines += [blanked(f"header {k}: {v}", in_value(k, v, suspect=True)) for k, v in form.get("headers", {}).items()]
    lines += [blanked(f"oauth {k} {v}", in_value(k, str(v))) for k, v in object_at(form, "oauth").items()]
    lines += [printable(f"{key} {form[key]}") for key in ("cwd", "envFile") if key in form]
    lines += [printable(f"gets your variable {name}") for name in form.get("env_vars", ())]
    flags = {"inherit_env": "gets your whole environment", "disabled": "disabled"}
    return lines + [text for key, text in flags.items() if form.get(key)]
