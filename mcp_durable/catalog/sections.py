"""The `durable` sections of several files, expanded, merged and validated into one `Settings`.

A later file wins. What each key means is left to `settings.py`. An error names the file and line that caused it, and
never a secret that a variable gave.
"""

import re
import typing
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mcp_durable.catalog.formats.documents import Document, nearest
from mcp_durable.catalog.formats.jsonc import KeyPath
from mcp_durable.catalog.settings import Settings, WrittenRule
from mcp_durable.catalog.variables import Scope, Unusable
from mcp_durable.core import patterns
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.hints import selector
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import redacted

_MERGED_OBJECTS = ("telemetry", "retention", "rate_limit", "packs", "captures")


def _spelled(path: KeyPath) -> str:
    spelled = "durable"
    for key in path:
        if isinstance(key, int):
            spelled += f"[{key}]"
        else:
            spelled += f".{key}" if key.isidentifier() else f'["{key}"]'
    return spelled


def _expanded(value: Any, path: KeyPath, document: Document, scope: Scope) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item, (*path, key), document, scope) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, (*path, index), document, scope) for index, item in enumerate(value)]
    try:
        if path == ("receipts_key",) and isinstance(value, str):
            return str(scope.path(value, scope.beside))
        return scope.expand(value) if isinstance(value, str) else value
    except Unusable as error:
        raise ConfigError(f"{document.where('durable', *path)}: {_spelled(path)}: {error}.") from None


def _respelled(pattern: str) -> str:
    if "*" in pattern:
        return pattern.replace("*", "**", 1)
    return f"{pattern}[]" if selector(pattern).names == pattern else f"{pattern} "


def merge_rules(earlier: JsonObject, later: JsonObject) -> JsonObject:
    """One mapping that decides as the two would, read one after the other. Raises `Unusable`."""
    merged = dict(earlier)
    for pattern, rule in later.items():
        if isinstance(rule, dict) and isinstance(old := merged.get(pattern), dict):
            # Moving the old rule to the end must not lift its keys over the rules that came after it.
            names = list(merged)
            between = names[names.index(pattern) + 1 :]
            by_hints = any(selector(name).tests for name in (pattern, *between))
            wild = "*" in pattern or "?" in pattern or by_hints
            rivals = [name for name in between if wild or patterns.covers(name, pattern)]
            contested = {key for name in rivals for key in object_at(merged, name)} - rule.keys()
            if wild and contested & old.keys():
                if "*" not in pattern and not by_hints:
                    raise Unusable(
                        f'an earlier file also has a rule for "{pattern}", and the two cannot be ordered. '
                        "Repeat that rule's keys here"
                    )
                alias = pattern  # the same pattern in another spelling, to keep the old rule in its place
                while alias in merged or alias in later:
                    alias = _respelled(alias)
                merged = {alias if name == pattern else name: value for name, value in merged.items()}
            else:
                rule = {key: value for key, value in old.items() if key not in contested} | rule
        merged.pop(pattern, None)
        merged[pattern] = rule
    return merged


def _merged(earlier: JsonObject, later: JsonObject) -> JsonObject:
    merged = earlier | later
    for key in (*_MERGED_OBJECTS, "tools"):
        if isinstance(earlier.get(key), dict) and isinstance(later.get(key), dict):
            merged[key] = merge_rules(earlier[key], later[key]) if key == "tools" else earlier[key] | later[key]
    return merged


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models(argument)


def _keys_at(location: KeyPath) -> list[str]:
    models: list[type[BaseModel]] = [Settings]
    for previous, key in zip((None, *location), location, strict=False):
        fields = [model.model_fields[key] for model in models if key in model.model_fields and isinstance(key, str)]
        if fields and previous not in ("tools", "roles"):
            models = [model for field in fields for model in _models(field.annotation)]
    return [name for model in models for name in model.model_fields]


def _written(section: Any, location: KeyPath) -> KeyPath:
    """The steps of a location that are in the file. Pydantic adds steps of its own for unions."""
    path = []
    for key in location:
        is_item = isinstance(section, list) and isinstance(key, int) and key < len(section)
        if is_item or (isinstance(section, dict) and key in section):
            section = section[key]
            path.append(key)
    return tuple(path)


def _cause(error: ErrorDetails, path: KeyPath) -> str:
    key = str(error["loc"][-1]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        keys = _keys_at(error["loc"][:-1])
        hint = f'Did you mean "{meant}"?' if (meant := nearest(key, keys, 0.5)) else f"Use: {', '.join(keys)}."
        return f'unknown key "{key}" in {_spelled(path[:-1])}. {hint}'
    if error["type"] == "missing":
        return f'{_spelled(path)} needs the key "{key}".'
    message = re.sub(r"^Value error, | or instance of \w+", "", error["msg"]).replace("dictionary", "object")
    if error["type"] == "int_type" and key == "int":  # the first half of "an integer or a float"
        message = "it should be a number, without quotes"
    return f"{_spelled(path)}: {message.replace('Input should', 'it should')}."


def _explained(
    failure: ValidationError, written: Sequence[tuple[Document, JsonObject]], secrets: Sequence[str]
) -> ConfigError:
    def depth(error: ErrorDetails) -> int:
        return max(len(_written(section, error["loc"])) for _, section in written)

    errors = failure.errors(include_input=False, include_url=False)
    error = max(errors, key=lambda each: (each["type"] == "extra_forbidden", depth(each)))
    document, section = max(reversed(written), key=lambda each: len(_written(each[1], error["loc"])))
    path = _written(section, error["loc"])
    error["msg"] = re.sub(r"://\S*@", "://***@", redacted(error["msg"], secrets))
    return ConfigError(f"{document.where('durable', *path)}: {_cause(error, path)}")


def settings_of(files: Sequence[tuple[Document, Scope]]) -> Settings:
    written: list[tuple[Document, JsonObject]] = []
    merged: JsonObject = {}
    for document, scope in files:
        section = document.data.get("durable")
        if section is not None and not isinstance(section, dict):
            raise ConfigError(f'{document.where("durable")}: "durable" must be an object.')
        if section:
            written.append((document, section := _expanded(section, (), document, scope)))
            store = section.get("store")
            if isinstance(store, str) and not store.startswith(("postgresql://", "postgres://")):
                raise ConfigError(
                    f"{document.where('durable', 'store')}: durable.store must be a postgresql:// URL. "
                    "Leave it out to keep the journal in a SQLite file in the home."
                )
            try:
                merged = _merged(merged, section)
            except Unusable as error:
                raise ConfigError(f"{document.where('durable', 'tools')}: {error}.") from None
    if not merged:
        return Settings.model_construct()  # building the validators would slow every start
    try:
        settings = Settings.model_validate(merged)
    except ValidationError as failure:
        secrets = [value for _, scope in files for value in scope.used.values() if len(value) >= 6]
        raise _explained(failure, written, secrets) from None
    return settings.written_as(tuple(rule for each in written for rule in _rules_in(*each)))


def _rules_in(document: Document, section: JsonObject) -> Iterator[WrittenRule]:
    for pattern, rule in object_at(section, "tools").items():
        yield WrittenRule(str(document.path), pattern, tuple(object_at(rule)))
