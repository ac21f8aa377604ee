"""An MCP Registry `server.json`, turned into an entry in our form.

The file is a stranger's. Its text is never read as one of our variables, and a value that it leaves to
the user becomes a variable that the user can see before saving.
"""

import re
from typing import Any

from mcp_durable.catalog.variables import Unusable, literal
from mcp_durable.core.jsontext import JsonObject, object_at

# The runner, its arguments, and how a version is attached.
_RUNNERS = {
    "npm": ("npx", ("-y",), "@"),
    "pypi": ("uvx", (), "=="),
    "oci": ("docker", ("run", "-i", "--rm"), ":"),
    "docker": ("docker", ("run", "-i", "--rm"), ":"),
    "nuget": ("dnx", ("--yes",), "@"),
}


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


def _variable(name: object) -> str:
    return re.sub(r"^(?=\d)|\W+", "_", str(name).strip("-"), flags=re.ASCII).upper() or "VALUE"


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _filled(template: str, variables: JsonObject, *, declared_only: bool) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] is None:
            return literal(found[0])
        if found[1] not in variables and declared_only:
            return found[0]
        given = object_at(variables, found[1])
        fixed = given.get("value", given.get("default"))
        return f"${{env:{_variable(found[1])}}}" if fixed is None else literal(_text(fixed))

    return re.sub(r"\$\{|\{([\w-]+)\}", value, template)


def _input(item: JsonObject, label: object, *, declared_only: bool = True) -> str | None:
    """Its fixed value or default; a variable if the user must give it; else nothing."""
    if item.get("value") is not None:
        return _filled(_text(item["value"]), object_at(item, "variables"), declared_only=declared_only)
    if item.get("default") is not None:
        return literal(_text(item["default"]))
    return f"${{env:{_variable(label)}}}" if item.get("isRequired") else None


def _arguments(package: JsonObject, key: str) -> list[str]:
    words = []
    for item in _objects(package, key):
        value = _input(item, item.get("valueHint") or item.get("name") or "argument")
        if item.get("type") != "named":
            words += [] if value is None else [value]
        elif value is not None or (key == "runtimeArguments" and not {"valueHint", "format"} & item.keys()):
            words += [literal(str(item.get("name", ""))), *([value] if value else [])]
    return words


def _is_public(kind: str, base: str) -> bool:
    """Each kind's public registry goes by the kind's own name."""
    return re.fullmatch(rf"https://(?:[\w-]+\.)?{kind}(?:js)?\.org(?:/.*)?", base) is not None


def _package(package: JsonObject) -> JsonObject:
    kind = str(package.get("registryType") or package.get("registryName"))
    identifier, version = package.get("identifier") or package.get("name"), package.get("version")
    if kind not in _RUNNERS:
        raise Unusable(f'a package of type "{kind[:40]}" cannot be run directly')
    if object_at(package, "transport").get("type", "stdio") != "stdio":
        raise Unusable("its package listens on a port. Start it yourself, then use `servers add --url`")
    if not isinstance(identifier, str) or not re.fullmatch(r"[\w@][\w@./:+-]*", identifier):
        raise Unusable("its package has no usable identifier")
    runner, flags, joint = _RUNNERS[kind]
    base = str(package.get("registryBaseUrl") or "")
    if runner == "docker":
        host = base.partition("://")[2].strip("/")
        identifier = f"{host}/{identifier}" if host and not identifier.startswith(host) else identifier
    elif base and not _is_public(kind, base):  # the public package of that name may be anyone's
        raise Unusable("its package is in a private registry. Use `servers add` with a command that names it")
    if version and version != "latest" and not re.search(r".[:@]", identifier.rpartition("/")[2]):
        identifier += f"{joint}{version}"
    declared = {str(item.get("name")): item for item in _objects(package, "environmentVariables")}
    env = {name: value for name, item in declared.items() if (value := _input(item, name)) is not None}
    runtime = [word for word in _arguments(package, "runtimeArguments") if word not in flags]
    if runner == "docker":
        runtime += [word for name in declared for word in ("-e", literal(name))]
    own = _arguments(package, "packageArguments")
    args = [*flags, *runtime, literal(identifier), *(["--"] if own and runner == "dnx" else []), *own]
    form = {
        "command": runner,
        "args": args,
        "env": env,
        "env_vars": [name for name in declared if name not in env],
    }
    return {key: value for key, value in form.items() if value}


def _remote(remote: JsonObject) -> JsonObject:
    if not isinstance(remote.get("url"), str):
        raise Unusable("its remote has no URL")
    sse = (remote.get("type") or remote.get("transportType")) == "sse"
    url = _filled(remote["url"], object_at(remote, "variables"), declared_only=False)
    given = ((str(each.get("name")), each) for each in _objects(remote, "headers"))
    headers = {name: value for name, each in given if (value := _input(each, name, declared_only=False))}
    entry: JsonObject = {"type": "sse" if sse else "http", "url": url}
    if headers:
        entry["headers"] = headers
    return entry


def entry_of(server: JsonObject, *, prefer_remote: bool = False) -> JsonObject:
    """The first package that can be run, or else the first remote."""
    packages = [(_package, each) for each in _objects(server, "packages")]
    remotes = [(_remote, each) for each in sorted(_objects(server, "remotes"), key=lambda r: r.get("type") == "sse")]
    reasons = []
    for build, option in remotes + packages if prefer_remote else packages + remotes:
        try:
            return build(option)
        except Unusable as error:
            reasons.append(str(error))
    raise Unusable("; ".join(reasons) or "it lists no package and no remote")
