"""What each consumer refuses, written apart from the sanitizer so that it can judge it."""

import json
import re
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry

CASES = json.loads((Path(__file__).parents[1] / "data" / "schema-cases.json").read_text(encoding="utf-8"))
REPAIRING = ("portable", "openai-strict", "gemini")

ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
MANY = ("anyOf", "oneOf", "allOf", "prefixItems")
NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
GEMINI = {
    "type",
    "format",
    "title",
    "description",
    "default",
    "enum",
    "anyOf",
    "items",
    "properties",
    "required",
}
GEMINI |= {"pattern", "minimum", "maximum"}
GEMINI |= {end + what for end in ("min", "max") for what in ("Length", "Items", "Properties")}


def tool_with(schema, **fields):
    return {"name": "t", "description": "A tool.", "inputSchema": schema, **fields}


def obj(**properties):
    return {"type": "object", "properties": properties}


def accepts(schema, value):
    return Draft202012Validator(schema, registry=Registry()).is_valid(value)


def nodes(schema, level=1):
    """Each subschema, with one more than the number of objects and arrays around it."""
    yield schema, level
    inner = [schema[key] for key in ONE if key in schema]
    inner = [sub for sub in inner if sub is not schema.get("additionalProperties") or isinstance(sub, dict)]
    inner += [sub for key in MANY for sub in schema.get(key, [])]
    inner += [sub for key in NAMED for sub in schema.get(key, {}).values()]
    for sub in inner:
        assert isinstance(sub, dict)
        yield from nodes(sub, level + (schema.get("type") in ("object", "array")))


def check_listed(tool, profile):
    schema = tool["inputSchema"]
    assert tool["description"].strip()
    Draft202012Validator.check_schema(schema)
    Draft202012Validator.check_schema(tool.get("outputSchema", {}))
    assert schema["type"] == "object"
    assert isinstance(schema["properties"], dict)
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "const", "not"}
    key = r"[A-Za-z_][A-Za-z0-9_]{0,63}" if profile == "gemini" else r"[a-zA-Z0-9_.-]{1,64}"
    for node, level in nodes(schema):
        properties = node.get("properties", {})
        assert all(re.fullmatch(key, name) for name in properties)
        assert "array" not in node.get("type", "") or "items" in node
        assert not re.search(r"\(\?<?[=!]", node.get("pattern", ""))
        assert node.get("enum") != []
        assert "nullable" not in node
        if profile == "gemini":
            assert node.keys() <= GEMINI
            assert isinstance(node.get("type", ""), str)
            assert all(isinstance(member, str) and member.strip() for member in node.get("enum", []))
            assert {*node.get("required", [])} <= properties.keys()
        if profile == "openai-strict":
            assert node.keys() & {"type", "anyOf", "$ref"}
            assert "$ref" not in node or len(node) == 1
            assert not node.keys() & {"oneOf", "allOf", "not", "if", "patternProperties", "prefixItems"}
            if node.get("type") == "object":
                assert level <= 10
                assert node["additionalProperties"] is False
                assert sorted(node["required"]) == sorted(properties)


def spellings(value, schema, root):
    """The ways in which a model that follows the listed schema's descriptions could write the value."""
    if "$ref" in schema and schema["$ref"].startswith("#/$defs/"):
        yield from spellings(value, root["$defs"][schema["$ref"].split("/")[-1]], root)
    elif "anyOf" in schema:
        for branch in schema["anyOf"]:
            yield from spellings(value, {"description": schema.get("description", "")} | branch, root)
    elif isinstance(value, dict | list) and "JSON text of a value" in schema.get("description", ""):
        yield json.dumps(value)
    elif isinstance(value, list) and "items" in schema:
        yield [spell(item, schema["items"], root) for item in value]
    elif isinstance(value, dict) and "properties" in schema:
        rest, written = dict(value), {}
        for name, sub in schema["properties"].items():
            description = sub.get("description", "")
            renamed = re.search(r'Stands for (".*")\.', description)
            original = json.loads(renamed[1]) if renamed else name
            if original in rest:
                written[name] = spell(rest.pop(original), sub, root)
            elif name in schema.get("required", []):
                written[name] = "__omit__" if "__omit__" in description else None
        if "extra_json" in written and rest:
            written["extra_json"], rest = json.dumps(rest), {}
        yield written | rest
    else:
        yield value


def spell(value, schema, root=None):
    root = root or schema
    local = schema | {"$defs": root.get("$defs", {})}
    return next((each for each in spellings(value, schema, root) if accepts(local, each)), value)
