"""Published servers' tools, listed live, keep their meaning."""

import pytest

from mcp_durable.core import jsontext
from mcp_durable.schemas import sanitize
from tests.schemas.rules import REPAIRING, check_listed
from tests.support import tools
from tests.support.client import StdioClient


def command(name, folder):
    if name in ("git", "time"):
        return [str(tools.python_env("servers") / f"mcp-server-{name}")]
    return tools.node_server(name) + [str(folder)] * (name == "filesystem")


def meaning(value, defs):
    """A schema with its references written out, less the spellings that say nothing."""
    if isinstance(value, list):
        return [meaning(item, defs) for item in value]
    if not isinstance(value, dict):
        return value
    if "$ref" in value:
        value = value | {"$ref": defs[value["$ref"].split("/")[-1]]}
    said = {key: item for key, item in value.items() if key not in ("$schema", "$defs")}
    return {key: meaning(item, defs) for key, item in said.items() if (key, item) not in SILENT}


SILENT = [("items", {}), ("properties", {})]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", ["everything", "filesystem", "memory", "git", "time", "playwright", "notion"])
def test_real_tools_keep_their_meaning(name, tmp_path):
    with StdioClient(command(name, tmp_path), cwd=tmp_path) as client:
        given = client.listing("tools/list", "tools")
    assert given
    results = [sanitize(tool, modern=False) for tool in given]
    for tool, result in zip(given, results, strict=True):
        assert [repair for repair in result.repairs if not repair.lossless] == []
        assert result.tool.keys() == tool.keys()
        for key, before in tool.items():
            after = result.tool[key]
            if key.endswith("Schema"):
                before, after = (meaning(each, each.get("$defs")) for each in (before, after))
            assert after == before
        for profile in REPAIRING:
            check_listed(sanitize(tool, profile).tool, profile)
    before, after = len(jsontext.encode(given)), len(jsontext.encode([result.tool for result in results]))
    assert before - after == sum(result.bytes_saved for result in results)
    assert name != "notion" or after < before / 2
