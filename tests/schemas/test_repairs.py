from decimal import Decimal

import pytest

from mcp_durable.core import jsontext
from mcp_durable.schemas import PROFILES, Repair, sanitize
from tests.schemas.rules import REPAIRING, accepts, check_listed, obj, spell, tool_with

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def listed(schema, profile="portable"):
    tool = sanitize(tool_with(schema), profile).tool
    check_listed(tool, profile)
    return tool["inputSchema"]


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"type": "Optional[List[str]]"}, {"type": ["array", "null"], "items": {}}),
        ({"type": ["STRING", None, "str"]}, {"type": ["string", "null"]}),
        (False, {"not": {}}),
        ({"minimum": "1", "maxLength": None}, {"minimum": 1}),
        ({"maximum": Decimal("0.10000000000000000001"), "exclusiveMaximum": True},
         {"exclusiveMaximum": Decimal("0.10000000000000000001")}),
        ({"type": "number", "default": float("nan"), "maximum": float("inf")}, {"type": "number"}),
        (STRING | {"enum": ["a"], "nullable": True}, {"type": ["string", "null"], "enum": ["a", None]}),
        ({"const": 1, "nullable": True}, {"anyOf": [{"const": 1}, {"type": "null"}]}),
        (obj(a=STRING | {"required": True}), obj(a=STRING) | {"required": ["a"]}),
        ({"type": "object", "properties": []}, {"type": "object"}),
        ({"dependencies": {"a": ["b"]}}, {"dependentRequired": {"a": ["b"]}}),
        ({"pattern": r"\A(?P<n>[\w-.]+)\_{x}\Z"}, {"pattern": r"^([\w\-.]+)_\{x\}$"}),
        ({"pattern": r"^\(?!a[(?=]"}, {"pattern": r"^\(?!a[(?=]"}),
    ],
)  # fmt: skip
def test_what_the_author_meant(given, expected):
    result = sanitize(tool_with(obj(x=given)))
    assert result.tool["inputSchema"] == obj(x=expected)
    assert all(repair.lossless for repair in result.repairs)


@pytest.mark.parametrize(
    "fields",
    [
        {"inputSchema": {"city": STRING}},
        {"inputSchema": jsontext.dumps(obj(city=STRING))},
        {"input_schema": obj(city=STRING)},
    ],
)
def test_a_misplaced_input_schema_is_found(fields):
    assert sanitize({"name": "t", **fields}).tool["inputSchema"] == obj(city=STRING)


def test_what_draft_7_ignored_is_not_enforced():
    schema = obj(a=ref("A") | {"maximum": 1}) | {"$defs": {"A": INTEGER}}
    schema["$schema"] = "http://json-schema.org/draft-07/schema#"
    tool = sanitize(tool_with(schema, outputSchema=schema | {"unevaluatedProperties": False})).tool
    for key in ("inputSchema", "outputSchema"):
        assert accepts(tool[key], {"a": 2, "b": 1})
        assert not accepts(tool[key], {"a": "2"})


def test_a_repair_points_into_the_tool():
    result = sanitize(tool_with(obj(x=ref("a~1b")) | {"$defs": {"a/b": {"type": "array"}}}))
    added = Repair("/inputSchema/$defs/a~1b", "array_without_items", "added items that accept anything", True)
    assert added in result.repairs


@pytest.mark.parametrize(
    "schema",
    [
        obj(a=STRING, b={"$ref": "#/properties/a"}, again={"$ref": "#"}),
        obj(a={"$ref": "#word"}) | {"$defs": {"W": {"$anchor": "word"} | STRING}},
        obj(a={"$ref": "w.json"}) | {"$id": "https://example.invalid/t.json", "$defs": {"W": {"$id": "w.json"}}},
        obj(
            a={
                "type": "object",
                "properties": {"b": STRING},
                "anyOf": [{"required": ["b"]}, {"required": ["c"]}],
            }
        ),
    ],
)
def test_sound_schemas_stay(schema):
    assert listed(schema) is schema


def test_a_pointer_survives_a_repair_to_its_path():
    schema = listed(obj(**{"a b": {"type": "array", "items": [INTEGER]}}, c={"$ref": "#/properties/a%20b/items/0"}))
    assert accepts(schema, {"c": 1})
    assert not accepts(schema, {"c": "1"})


def test_2020_12_keywords_stay_but_for_a_root_combinator():
    kept = obj(home=ref("Home"), phone=STRING, email=STRING) | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"Home": {"$anchor": "home"} | obj(city=STRING)},
        "if": {"required": ["home"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
    schema = listed(kept | {"allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}]})
    assert schema == kept | {"description": "The arguments must fit at least one of: (1) phone; (2) email."}


@pytest.mark.parametrize(
    "inverted",
    [
        {"not": ref("Odd")},
        {"oneOf": [ref("Odd"), {"const": "staff"}]},
        {"if": ref("Odd"), "then": {"maxLength": 1}},
    ],
)
def test_widening_one_part_does_not_narrow_the_whole(inverted):
    assert accepts(listed(obj(x=inverted) | {"$defs": {"Odd": {"pattern": "^(?!staff)"}}}), {"x": "staff"})


@pytest.mark.parametrize("profile", REPAIRING)
@pytest.mark.parametrize(
    "shape",
    [
        lambda sub: obj(a=sub, b=sub, c=sub),
        lambda sub: {"allOf": [sub, sub]},
        lambda sub: {"anyOf": [obj(a=sub), sub, sub], "minProperties": 1},
        lambda sub: {"allOf": [{"anyOf": [sub, obj(a=sub)]}, {"oneOf": [sub, obj(b=sub)]}]},
    ],
)
def test_exploding_references_stay_small(profile, shape):
    defs = {f"d{n}": shape(ref(f"d{(n + 1) % 40}")) for n in range(40)}
    for root in (obj(x=ref("d0")), ref("d0")):
        assert len(jsontext.encode(sanitize(tool_with(root | {"$defs": defs}), profile).tool)) < 250_000


def test_a_reference_to_itself_is_cut():
    schema = listed(obj(x=ref("A")) | {"$defs": {"A": ref("B") | STRING, "B": {"allOf": [ref("A")]}}})
    assert accepts(schema, {"x": "a"})
    assert not accepts(schema, {"x": 1})


@pytest.mark.parametrize("profile", REPAIRING)
def test_depth_is_bounded(profile):
    schema, data = STRING, []
    for _ in range(3000):
        schema, data = obj(a=schema), [data]
    result = sanitize(tool_with(schema), profile)
    assert jsontext.depth(result.tool) < 110
    assert sanitize(result.tool, profile).repairs == ()
    assert "190 levels" in sanitize(tool_with(obj(a={"default": data}), extra=data), profile).withheld


def test_renamed_keys_do_not_collide_or_reach_into_free_form_values():
    result = sanitize(tool_with(obj(**{"a b": STRING, "a/b": STRING, "a_b": STRING, "x y": STRING}, free={})))
    first, second, third, *_ = result.tool["inputSchema"]["properties"]
    sent = {first: "1", second: "2", third: "3", "free": {"x_y": 4}}
    assert result.restore(sent) == {"a b": "1", "a/b": "2", "a_b": "3", "free": {"x_y": 4}}
    assert result.restore({"x y": "1", "x_y": "2"}) == {"x y": "1", "x_y": "2"}


def test_only_invalid_header_annotations_go():
    def headed(name, schema=STRING):
        return schema | {"x-mcp-header": name}

    given = {"my region": headed("Region"), "inner": obj(n=headed("N", INTEGER)), "twice": headed("REGION")}
    given |= {"blank": headed(""), "line": headed("A\n"), "real": headed("R", {"type": "number"})}
    schema = listed(obj(**given, many={"type": "array", "items": headed("M")}))
    assert schema["properties"]["my_region"]["x-mcp-header"] == "Region"
    assert schema["properties"]["inner"] == given["inner"]
    assert jsontext.dumps(schema).count("x-mcp-header") == 2


def test_unknown_fields_outlive_their_unsound_neighbours():
    fields = {"annotations": {"readOnlyHint": "true", "x": None}, "icons": [{"src": "a", "theme": 1, "x": 1}]}
    tool = sanitize(tool_with(obj(), title=None, vendor=[None], **fields)).tool
    assert tool == tool_with(obj(), vendor=[None], annotations={"x": None}, icons=[{"src": "a", "x": 1}])


def test_strict_mode_can_say_null_absent_free_form_and_deep():
    deep, value = INTEGER, 1
    for _ in range(14):
        deep, value = obj(a=deep), {"a": value}
    given = obj(due={"type": ["string", "null"]}, n=INTEGER, labels={"type": "object"}, deep=deep)
    result, schema = sanitize(tool_with(given), "openai-strict"), listed(given, "openai-strict")
    for arguments in ({}, {"due": None}, {"n": 0, "labels": {"a b": [1]}}, {"deep": value}):
        assert accepts(schema, spell(arguments, schema))
        assert result.restore(spell(arguments, schema)) == arguments
    assert result.restore({"labels": {"extra_json": "{oops"}}) == {"labels": {"extra_json": "{oops"}}


def test_strict_nulls_follow_the_branch_of_a_union():
    def branch(tag, required):
        return obj(tag={"const": tag}, n={"type": ["integer", "null"]} if required else INTEGER) | {
            "required": ["tag", *required]
        }

    result = sanitize(tool_with(obj(x={"oneOf": [branch("a", []), branch("b", ["n"])]})), "openai-strict")
    assert result.restore({"x": {"tag": "a", "n": None}}) == {"x": {"tag": "a"}}
    assert result.restore({"x": {"tag": "b", "n": None}}) == {"x": {"tag": "b", "n": None}}


def test_a_const_that_contradicts_its_enum_is_not_called_lossless():
    repairs = sanitize(tool_with(obj(x={"const": "a", "enum": ["b"]})), "gemini").repairs
    assert [repair.kind for repair in repairs if not repair.lossless] == ["enum"]


def test_gemini_enum_members_may_come_back_quoted():
    result = sanitize(tool_with(obj(speed={"enum": [10, 20]}, mixed={"enum": [1, "1"]})), "gemini")
    assert result.restore({"speed": "20", "mixed": "1"}) == {"speed": 20, "mixed": "1"}


@pytest.mark.parametrize("profile", PROFILES)
def test_results_for_older_clients_are_objects(profile):
    older, result = (
        sanitize(tool_with(obj()), profile, modern=False),
        {"content": [], "structuredContent": [1]},
    )
    assert older.adapt_result(result) == {"content": [], "structuredContent": {"result": [1]}}
    assert older.adapt_result(result | {"structuredContent": None}) == {"content": []}
    assert sanitize(tool_with(obj()), profile).adapt_result(result) is result


def test_a_wrapped_output_schema_keeps_its_references():
    tree = {"type": "array", "items": {"anyOf": [INTEGER, {"$ref": "#"}]}}
    result = sanitize(tool_with(obj(), outputSchema=tree), modern=False)
    assert accepts(result.tool["outputSchema"], {"result": [1, [2]]})
    assert not accepts(result.tool["outputSchema"], {"result": [1, ["2"]]})
    assert result.adapt_result({"isError": True, "structuredContent": {"code": 1}}) == {"isError": True}
