"""Listed tools before the real consumers. Each oracle is also shown to refuse something unrepaired."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types import _v2025_11_25, _v2026_07_28
from pydantic import ValidationError

from mcp_durable.schemas import PROFILES, sanitize
from tests.schemas import samples
from tests.schemas.rules import CASES, REPAIRING, obj, tool_with
from tests.support import tools

HERE = Path(__file__).parent
BAD_FIELDS = [
    {"title": 3},
    {"description": {"en": "Hello"}},
    {"annotations": []},
    {"annotations": {"readOnlyHint": None, "title": 1}},
    {"icons": {"src": "a.png"}},
    {"icons": [None, {}, {"src": "a.png", "sizes": "48x48", "theme": "blue", "mimeType": 1}]},
    {"_meta": "x"},
    {"execution": {"taskSupport": True}},
    {"outputSchema": None},
]
RESULTS = [
    ({"type": "int"}, "7"),
    ({"enum": []}, 1),
    ({"nullable": True}, None),
    ({"type": "string", "nullable": True}, None),
    ({"$ref": "#/$defs/Gone"}, 1),
    ({"$ref": "https://schemas.example.invalid/a.json"}, 1),
    ({"pattern": r"^(?P<n>\w+)\-\d$"}, "a-1"),
    ({"pattern": "(?i)^abc$"}, "ABC"),
    ({"minimum": 0, "exclusiveMinimum": True}, 1),
    ({"type": "object", "required": True}, {}),
    ({"id": "legacy"}, 1),
    ({"pattern": r"^\012$"}, "\n"),
    ({"$defs": {"Unused": {"$anchor": "3"}}}, 1),
    ({"items": [{"type": "string"}, {"type": "number"}], "additionalItems": False}, ["a", 1]),
    ({"prefixItems": [{"type": "string"}], "items": {"type": "number"}}, ["a", 1]),
    ({"$id": "https://schemas.example.invalid/same", "type": "string"}, "a"),
    ({"$id": "https://schemas.example.invalid/same", "type": "number"}, 1),
]


def unrepaired():
    rng = random.Random(1)
    found = {case["id"]: case["tool"] for case in CASES}
    for index, fields in enumerate(BAD_FIELDS):
        found[f"field-{index}"] = tool_with(obj(), **fields)
    for index, (schema, value) in enumerate(RESULTS):
        found[f"result-{index}"] = tool_with(obj(), outputSchema=obj(a=schema), sample={"a": value})
    for index in range(60):
        schema, output = (samples.document(rng, junk=0.15) | {"type": "object"} for _ in range(2))
        found[f"input-{index}"] = tool_with(schema)
        found[f"output-{index}"] = tool_with(obj(), outputSchema=output)
    return found


def listed(profiles, modern=False):
    results = {
        f"{profile}/{key}": sanitize(tool, profile, modern=modern)
        for key, tool in unrepaired().items()
        for profile in profiles
        if profile in ("portable", "off") or not key.startswith("output-")
    }
    return {key: result.tool for key, result in results.items() if result.tool}


def refusals(command, candidates, **env):
    run = subprocess.run(command, input=json.dumps(candidates), capture_output=True, text=True, env=os.environ | env)
    assert run.returncode == 0, run.stderr
    verdicts = json.loads(run.stdout.splitlines()[-1])
    assert verdicts.keys() == candidates.keys()
    return {key: error for key, error in verdicts.items() if error}


def controls(*keys):
    return {key: tool for key, tool in unrepaired().items() if key in keys}


@pytest.mark.timeout(600)
def test_litellm_counts_repaired_tools_and_crashes_on_the_unrepaired():
    faulty = controls("array-no-items", "tuple-items-draft7", "items-true", "property-true", "property-null")
    command = [tools.python_env("oracles") / "python", HERE / "oracle.py", "litellm"]
    refused = refusals(command, listed(REPAIRING) | faulty, LITELLM_LOCAL_MODEL_COST_MAP="True")
    assert refused.keys() == faulty.keys()
    assert refused["array-no-items"] == "KeyError: 'items'"


@pytest.mark.timeout(600)
def test_google_genai_declares_every_gemini_tool():
    faulty = controls("type-list-null", "const", "enum-integers", "ref-recursive", "vendor-keywords")
    command = [tools.python_env("oracles") / "python", HERE / "oracle.py", "genai"]
    assert refusals(command, listed(["gemini"]) | faulty).keys() == faulty.keys()


@pytest.mark.timeout(600)
def test_the_typescript_sdk_lists_compiles_and_takes_results():
    faulty = controls("property-true", "result-0", "result-4", *(f"field-{n}" for n in range(len(BAD_FIELDS))))
    candidates = listed(REPAIRING) | {key: tool | {"sample": None} for key, tool in listed(["off"]).items()}
    command = [tools.node(), HERE / "oracle.cjs"]
    refused = refusals(command, candidates | faulty, NODE_PATH=str(tools.node_modules()))
    assert {key: error for key, error in refused.items() if key not in faulty} == {}
    assert refused.keys() == faulty.keys()


@pytest.mark.parametrize(("types", "modern"), [(_v2025_11_25, False), (_v2026_07_28, True)])
def test_the_python_sdk_takes_every_listed_tool(types, modern):
    for key, tool in listed(PROFILES, modern).items():
        types.Tool.model_validate_json(json.dumps(tool))
        assert key.startswith("off/") or find_invalid_x_mcp_header(tool["inputSchema"]) is None
    with pytest.raises(ValidationError):
        types.Tool.model_validate(unrepaired()["root-no-type"])
