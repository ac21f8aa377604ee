"""The memory pack, against the reference server, with no configuration."""

import json

from tests.support import tools
from tests.support.proxy import call_id, call_meta, eventually
from tests.undo.kit import entry, outcomes, rows


def person(name, *observations):
    return {"name": name, "entityType": "person", "observations": list(observations)}


def relation(source, kind, target):
    return {"from": source, "to": target, "relationType": kind}


def facts(graph):
    lines = map(json.loads, graph.read_text().splitlines())
    return sorted(json.dumps(each | {"observations": sorted(each.get("observations", ()))}) for each in lines)


def test_every_write_is_undone_and_a_lost_one_is_found(proxy):
    graph = proxy.root / "graph.jsonl"
    proxy.configure({"brain": entry(tools.node_server("memory"), env={"MEMORY_FILE_PATH": str(graph)})})
    people = {"entities": [person("Ada", "writes", "counts"), person("Bob", "reads")]}
    proxy.connect(env={"MCP_DURABLE_CRASH_AT": "before_outcome"}).start("brain__create_entities", people)
    eventually(lambda: graph.exists() and not proxy.processes())
    client = proxy.connect()
    found = call_meta(client.call("brain__create_entities", people))
    assert (found["effect"], found["replayed"]) == ("applied", True)

    def call(tool, **arguments):
        result = client.call(f"brain__{tool}", arguments, {"mcp-durable/run": run})
        assert not result.get("isError"), result
        return call_id(result)

    run, knows, owes = "first", relation("Ada", "knows", "Bob"), relation("Bob", "owes", "Ghost")
    linked = call("create_relations", relations=[knows, owes])
    before, run = facts(graph), "second"
    ids = [
        call("create_entities", entities=[person("Ada", "ignored"), person("Cy", "sings")]),
        call("create_relations", relations=[knows, relation("Cy", "knows", "Ada")]),
        call("add_observations", observations=[{"entityName": "Ada", "contents": ["writes", "rides"]}]),
        call("delete_observations", deletions=[{"entityName": "Ada", "observations": ["writes", "never there"]}]),
        call("delete_relations", relations=[owes, relation("Bob", "never", "Ada")]),
        call("delete_entities", entityNames=["Ada", "Nobody"]),
    ]
    plan = proxy.cli("compensate", run, "--dry-run")
    assert outcomes(plan, ids) == ["to_undo"] * 6
    assert [each["tool"] for each in plan["calls"][0]["then"]] == ["create_relations"]
    assert outcomes(proxy.cli("compensate", run), ids) == ["undone"] * 6
    assert facts(graph) == before

    run = "third"
    ghost, deleted = call("create_entities", entities=[person("Ghost")]), call("delete_entities", entityNames=["Ada"])
    run = "fourth"
    call("create_entities", entities=[person("Ada", "another Ada")])
    now, report = facts(graph), proxy.cli("compensate", "third", status=1)
    assert (outcomes(report, [deleted, ghost]), facts(graph)) == (["changed", "no_undo"], now)
    assert "a relation already named" in rows(report)[ghost]["detail"]
    assert outcomes(proxy.cli("compensate", "first", status=1), [linked]) == ["changed"]
