"""Each kind of fault, at the root and wherever else a schema can stand."""

import pytest

from mcp_durable.schemas import sanitize
from tests.schemas.rules import CASES, REPAIRING, accepts, check_listed, obj, spell, tool_with

USABLE = [case for case in CASES if case["valid_args"]]
PLACES = {
    "property": (lambda s: obj(x=s), lambda v: {"x": v}),
    "items": (lambda s: obj(x={"type": "array", "items": s}), lambda v: {"x": [v]}),
    "tuple": (lambda s: obj(x={"type": "array", "items": [{"type": "null"}, s]}), lambda v: {"x": [None, v]}),
    "map": (lambda s: obj(x={"type": "object", "additionalProperties": s}), lambda v: {"x": {"k": v}}),
    "oneOf": (lambda s: obj(x={"oneOf": [{"type": "string"}, s]}), lambda v: {"x": v}),
    "allOf": (lambda s: {"allOf": [obj(x={"allOf": [s]})]}, lambda v: {"x": v}),
    "$defs": (lambda s: obj(x={"$ref": "#/$defs/X"}) | {"$defs": {"X": s}}, lambda v: {"x": v}),
}
SOUND = {"ref-defs-sibling", "ref-recursive", "type-list-null", "property-untyped", "enum-integers", "const"}
SOUND |= {
    "enum-empty-string",
    "format-unsupported",
    "vendor-keywords",
    "name-bad-characters",
    "name-too-long",
}
SOUND |= {"property-named-type", "data-looks-like-schema", "output-root-not-object"}


def check(tool, profile, valid, invalid):
    result = sanitize(tool, profile)
    check_listed(result.tool, profile)
    schema = result.tool["inputSchema"]
    assert sanitize(result.tool, profile).repairs == ()
    renamed = any(repair.kind == "property_key" for repair in result.repairs)
    write = (lambda args: spell(args, schema)) if renamed or profile == "openai-strict" else (lambda args: args)
    for arguments in valid:
        assert result.restore(arguments) is arguments
        yield arguments, accepts(schema, write(arguments)), result.restore(write(arguments))
    if all(repair.lossless for repair in result.repairs) and not renamed:
        assert not any(accepts(schema, arguments) for arguments in invalid)


@pytest.mark.parametrize("profile", REPAIRING)
@pytest.mark.parametrize("case", USABLE, ids=lambda case: case["id"])
def test_arguments_are_accepted_and_restored(case, profile):
    for arguments, accepted, restored in check(case["tool"], profile, case["valid_args"], case["invalid_args"]):
        if (profile, case["id"]) == ("openai-strict", "root-no-properties"):
            assert accepted == (arguments == {})  # Strict mode has no undeclared properties.
        else:
            assert accepted
            assert restored == arguments


@pytest.mark.parametrize("place", PLACES)
def test_every_kind_is_repaired_when_nested(place):
    nest, wrap = PLACES[place]
    for case in USABLE:
        if "inputSchema" in case["tool"] and case["kind"] not in (
            "tool_name",
            "description",
            "output_schema",
        ):
            tool = tool_with(nest(case["tool"]["inputSchema"]))
            valid, invalid = (list(map(wrap, case[key])) for key in ("valid_args", "invalid_args"))
            for profile in ("portable", "gemini"):
                for arguments, accepted, restored in check(tool, profile, valid, invalid):
                    assert accepted or case["kind"] == "property_key", (case["id"], profile)
                    assert restored == arguments


@pytest.mark.parametrize("place", PLACES)
def test_renamed_keys_are_restored_when_nested(place):
    nest, wrap = PLACES[place]
    result = sanitize(tool_with(nest(obj(**{"n>": {"type": "integer"}}) | {"required": ["n>"]})))
    assert accepts(result.tool["inputSchema"], wrap({"n_gt": 1}))
    assert not accepts(result.tool["inputSchema"], wrap({"n_gt": "1"}))
    assert result.restore(wrap({"n_gt": 1})) == wrap({"n>": 1})


def test_only_the_sound_cases_are_left_alone():
    assert {case["id"] for case in CASES if sanitize(case["tool"]).tool is case["tool"]} == SOUND


@pytest.mark.parametrize("profile", REPAIRING)
def test_only_a_schema_that_takes_no_object_is_withheld(profile):
    reasons = {case["id"]: reason for case in CASES if (reason := sanitize(case["tool"], profile).withheld)}
    assert reasons == {"root-not-object": 'its input schema has the type "string", but arguments are an object'}


def test_off_changes_nothing_and_withholds_what_breaks_a_listing():
    results = {case["id"]: (case["tool"], sanitize(case["tool"], "off", modern=False)) for case in CASES}
    assert all(result.tool is tool or result.withheld for tool, result in results.values())
    assert {key for key, (_, result) in results.items() if result.withheld} == {
        *("property-true", "property-bare-string", "property-null", "inputschema-missing", "root-no-type"),
        *("root-not-object", "required-null", "description-null", "output-root-not-object"),
    }
