"""An MCP Registry `server.json`, turned into an entry in our form.

This knows how each kind of package is run, and in what order its arguments go. Their values are left to `Inputs`. What
cannot be run just as the file says is refused.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mcp_durable.catalog.install.registry_inputs import BadValue, Inputs
from mcp_durable.catalog.variables import Unusable, literal
from mcp_durable.core.jsontext import JsonObject, object_at

# By the kind of package: how a version is attached, and its runners with their own arguments, the usual one first.
_IN_A_CONTAINER = ("run", "-i", "--rm")
_KINDS: dict[str, tuple[str, dict[str, tuple[str, ...]]]] = {
    "npm": ("@", {"npx": ("-y",), "bunx": ()}),
    "pypi": ("==", {"uvx": (), "pipx": ("run",)}),
    "oci": (":", {"docker": _IN_A_CONTAINER, "podman": _IN_A_CONTAINER}),
    "nuget": ("@", {"dnx": ("--yes",)}),
}
_SHOW_A_VALUE = ("value", "default", "valueHint", "placeholder")


class Imported(NamedTuple):
    form: JsonObject
    notes: list[str]
    """What of the file is not in the entry."""


def described(data: JsonObject) -> JsonObject | None:
    """The server, if this is a `server.json` or the registry's answer that holds one."""
    server = object_at(data, "server") or data
    lists = isinstance(server.get("packages"), list) or isinstance(server.get("remotes"), list)
    return server if lists and isinstance(server.get("name"), str) else None


def name_of(server: JsonObject) -> str:
    return re.sub(r"[^\w.-]+", "-", server["name"].rpartition("/")[2]).strip("-") or "server"


def _objects(parent: JsonObject, key: str) -> list[JsonObject]:
    """Older files spell their keys in snake case."""
    items = parent.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise Unusable(f'"{key}" must be a list of objects')
    return [{re.sub(r"_(\w)", lambda at: at[1].upper(), k): v for k, v in item.items()} for item in items]


def _type_of(written: object, *known: str) -> str:
    if (kind := str(written).strip().lower()) not in known:
        raise Unusable(f'it has the type "{str(written)[:40]}", where one of these belongs: {", ".join(known)}')
    return kind


def _is_switch(item: JsonObject, runners_own: Sequence[str] | None) -> bool:
    """Whether a named argument is passed alone, as `--read-only` is. The schema has no word for that.

    A runner's switches confine the server, so one of those is kept even if it is called optional.
    """
    if any(item.get(key) is not None for key in _SHOW_A_VALUE) or item.get("choices") or item.get("isSecret"):
        return False
    required, kind = item.get("isRequired"), item.get("format")
    if runners_own is not None and (item["name"] in runners_own or not (kind or required)):
        return True
    if kind == "boolean":
        return bool(required)
    return kind is None and required is None


def _arguments(items: list[JsonObject], inputs: Inputs, runners_own: Sequence[str] | None = None) -> list[list[str]]:
    """The words of each, in order. For a runner's, `runners_own` are those that it gets anyway."""
    arguments: list[list[str]] = []
    for item in items:
        name = item.get("name")
        if _type_of(item.get("type") or ("named" if name else "positional"), "named", "positional") == "positional":
            arguments += ([value] for value in inputs.values(item, item.get("valueHint") or name or "argument"))
        elif not isinstance(name, str) or not name:
            raise Unusable("one of its named arguments has no name")
        elif _is_switch(item, runners_own) and not inputs.is_given(item, name):
            arguments.append([literal(name)])
            if runners_own is None:
                inputs.note_switch(item, name)
        else:
            arguments += (_named(literal(name), value) for value in inputs.values(item, item.get("valueHint") or name))
    return [each for each in arguments if each not in ([word] for word in runners_own or ())]


def _named(name: str, value: str) -> list[str]:
    if name.endswith("=") or not value:
        return [name + value]
    return [name, value]


def _by_name(parent: JsonObject, key: str) -> dict[str, JsonObject]:
    items = _objects(parent, key)
    if not all(isinstance(item.get("name"), str) for item in items):
        raise Unusable(f'each of "{key}" must have a name')
    return {item["name"]: item for item in items}


def _environment(declared: Mapping[str, JsonObject], inputs: Inputs) -> dict[str, str]:
    """One that the file leaves open is the user's own variable of that name, as when the server is run by hand."""
    env = {}
    for name, item in declared.items():
        if item.get("value") is not None or item.get("default") is not None or inputs.is_given(item, name):
            env[name] = inputs.whole_value(inputs.values(item, name)[-1])
        elif item.get("isRequired") and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            env[name] = f"${{env:{name}}}"
        elif not name.isidentifier():  # no shell can set it
            for value in inputs.values(item, name):
                env[name] = value
    return env


def _is_public(kind: str, base: str) -> bool:
    """Each kind's public registry goes by the kind's own name."""
    return re.fullmatch(rf"https://(?:[\w-]+\.)?{kind}(?:js)?\.org(?:/.*)?", base) is not None


def _runner(package: JsonObject, kind: str) -> str:
    """The hint matters where there are arguments for it."""
    runners, hint = _KINDS[kind][1], str(package.get("runtimeHint") or "")
    if not (hint and package.get("runtimeArguments")):
        return next(iter(runners))
    if hint not in runners:
        raise Unusable(f'its arguments are for "{hint[:40]}". Use `servers add` with that command')
    return hint


def _versioned(package: JsonObject, kind: str, identifier: str) -> str:
    base, version = str(package.get("registryBaseUrl") or ""), package.get("version")
    if kind == "oci":
        host = base.partition("://")[2].strip("/")
        identifier = f"{host}/{identifier}" if host and not identifier.startswith(host) else identifier
    elif base and not _is_public(kind, base):  # the public package of that name may be anyone's
        raise Unusable("its package is in a private registry. Use `servers add` with a command that names it")
    if version and version != "latest" and not re.search(r".[:@]", identifier.rpartition("/")[2]):
        identifier += f"{_KINDS[kind][0]}{version}"
    return literal(identifier)


def _check_package(package: JsonObject, kind: str, identifier: object) -> None:
    transport = object_at(package, "transport").get("type") or package.get("transport") or "stdio"
    if package.get("fileSha256"):  # the runner fetches the file itself, at any start
        raise Unusable(
            "its package has a fileSha256, which must be checked before it is run, and that cannot be done here. "
            "Download the file, check its hash, and use `servers add`"
        )
    if kind not in _KINDS:
        raise Unusable(f'a package of type "{kind[:40]}" cannot be run directly')
    if transport != "stdio":
        raise Unusable("its package listens on a port. Start it yourself, then use `servers add --url`")
    if not isinstance(identifier, str) or not re.fullmatch(r"[\w@][\w@./:+-]*(\[[\w,-]+\])?", identifier):
        raise Unusable("its package has no usable identifier")


def _package(package: JsonObject, inputs: Inputs) -> JsonObject:
    kind = str(package.get("registryType") or package.get("registryName")).lower().replace("docker", "oci")
    identifier = package.get("identifier") or package.get("name")
    _check_package(package, kind, identifier)
    runner, versioned = _runner(package, kind), _versioned(package, kind, str(identifier))
    own = _KINDS[kind][1][runner]
    runtime = _arguments(_objects(package, "runtimeArguments"), inputs, own)
    for_server = _arguments(_objects(package, "packageArguments"), inputs)
    declared = _by_name(package, "environmentVariables")
    env = _environment(declared, inputs)

    # Some files spell out the whole command, with the package in its place.
    runtime = [[versioned] if each == [identifier] else each for each in runtime]
    if [versioned] not in runtime:
        runtime.append([versioned])
    if kind == "oci":  # first, so that the file's own `-e` wins
        runtime = [*(["-e", literal(name)] for name in declared), *runtime]
    if for_server and runner == "dnx":
        runtime.append(["--"])
    form = {
        "command": runner,
        "args": [*own, *(word for each in (*runtime, *for_server) for word in each)],
        "env": env,
        "env_vars": [name for name in declared if name not in env and name.isidentifier()],
    }
    return {key: value for key, value in form.items() if value}


def _transport_of(remote: JsonObject) -> str:
    return str(remote.get("type") or remote.get("transportType") or "http")


def _is_sse(remote: JsonObject) -> bool:
    return _transport_of(remote).strip().lower() == "sse"


def _remote(remote: JsonObject, inputs: Inputs) -> JsonObject:
    if not isinstance(remote.get("url"), str):
        raise Unusable("its remote has no URL")
    _type_of(_transport_of(remote), "streamable-http", "streamable", "http", "sse")
    url = inputs.filled(remote, remote["url"], in_remote=True)[-1]
    headers = {}
    for name, item in _by_name(remote, "headers").items():
        item["variables"] = object_at(remote, "variables") | object_at(item, "variables")
        for value in inputs.values(item, name, in_remote=True):
            headers[name] = inputs.whole_value(value)
    entry: JsonObject = {"type": "sse" if _is_sse(remote) else "http", "url": url}
    if headers:
        entry["headers"] = headers
    return entry


def entry_of(server: JsonObject, name: str, given: Mapping[str, Sequence[str]], *, prefer_remote: bool) -> Imported:
    """The first package that can be run, or else the first remote. `given` has the user's values, by label."""
    packages = [(_package, each) for each in _objects(server, "packages")]
    remotes = [(_remote, each) for each in sorted(_objects(server, "remotes"), key=_is_sse)]
    reasons = []
    for build, option in remotes + packages if prefer_remote else packages + remotes:
        inputs = Inputs(name, given)
        try:
            form = build(option, inputs)
        except BadValue:
            raise
        except Unusable as error:
            reasons.append(str(error))
        else:
            inputs.check_all_used()
            return Imported(form, [*(f"passes over an earlier choice: {each}" for each in reasons), *inputs.notes])
    raise Unusable("; ".join(reasons) or "it lists no package and no remote")
