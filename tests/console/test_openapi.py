"""`docs/openapi.yaml` has every route, parameter and field of the real API, and no other."""

import inspect
import json
import re
from pathlib import Path
from typing import get_args

from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from mcp_durable.console import api
from mcp_durable.console.app import console_app
from mcp_durable.console.doors import TokenDoor
from mcp_durable.core.states import Effect, PauseReason, State
from tests.console import kit
from tests.delegation.kit import grant
from tests.holds.kit import EVERY_CONTROL_TOOL, JOB, begin
from tests.support.company import OPERATOR
from tests.support.proxy import eventually

SPEC = YAML(typ="safe").load(Path(__file__).parents[2] / "docs" / "openapi.yaml")
OPERATIONS = {(method, path): each for path, methods in SPEC["paths"].items() for method, each in methods.items()}


def resolved(node):
    if isinstance(node, list):
        return [*map(resolved, node)]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        kind, name = node["$ref"].split("/")[2:]
        return resolved(SPEC["components"][kind][name])
    node = {key: resolved(value) for key, value in node.items()}
    if parts := node.get("allOf"):
        properties = {name: each for part in parts for name, each in part["properties"].items()}
        node = {"properties": properties, "required": [name for part in parts for name in part.get("required", ())]}
    # The file leaves room for later fields. Here, one that it lacks is a failure.
    return {"additionalProperties": False, **node} if "properties" in node else node


def check(value, carrier):
    Draft202012Validator(resolved(carrier)["content"]["application/json"]["schema"]).validate(value)


def test_the_routes_parameters_and_choices_are_those_of_the_source():
    routes = {(method.lower(), each.path) for each in console_app(TokenDoor(), None).routes for method in each.methods}
    real = {(method, path) for method, path in routes if path.startswith("/api/") and method != "head"}
    assert set(OPERATIONS) == real - {("get", "/api/{view}")} | {("get", f"/api/{name}") for name in api.views()}
    for name, view in api.views().items():
        read = re.findall(r'(?:query\.get\(|\(query, )"(\w+)"', inspect.getsource(view))
        assert {each["name"] for each in resolved(OPERATIONS["get", f"/api/{name}"]).get("parameters", ())} == set(read)
    schemas = SPEC["components"]["schemas"]
    for choices in (State, Effect, PauseReason):
        assert set(schemas[choices.__name__]["enum"]) == set(choices)
    assert schemas["Order"]["properties"].keys() == api.Order.model_fields.keys()
    assert set(schemas["Order"]["properties"]["action"]["enum"]) == set(get_args(api.Order.__annotations__["action"]))


class Checked(kit.Console):
    """Holds each request that succeeds, and each response, against the file."""

    succeeded, failed, actions = set(), set(), set()

    def request(self, path, body=None, **headers):
        response, route = super().request(path, body, **headers), ("post" if body else "get", f"/{path.split('?')[0]}")
        operation = OPERATIONS[route]
        check(
            json.loads(response.text),
            operation["responses"].get(str(response.status), operation["responses"]["default"]),
        )
        if response.status != 200:
            self.failed.add(response.status)
            return response
        self.succeeded.add(route)
        if body:
            check(body, operation["requestBody"])
            self.actions.add(body["action"])
        return response


def test_a_real_servers_responses_fit(company):
    roles = {"clerk": {"scope": ["bank/*"], "max_calls": 99}}
    company.configure(
        roles=roles, tools={**kit.RULES, "bank/start_job": {"job": JOB}}, control_tools=EVERY_CONTROL_TOOL
    )
    (server,) = company.start()
    client = company.user("ada", "clerk").on(server)
    console = Checked(f"{server.base}/console/", company.user("olga", OPERATOR).token)
    small = {"tool": "bank/charge", "when": {"path": "$.arguments.amount", "at_most": 1000}}
    helper = grant(client, "helper", scope=[small], max_calls=5, ttl="1h")
    approved, denied, delegated = (kit.awaiting_approval(client, *each) for each in (["a"], ["b"], ["c", helper.meta]))
    lost, applied = kit.unknown(client, "d"), kit.applied(client, "e")
    job = begin(client, "bank__start_job", gate=company.proxy.gate().path)
    console.wait_for(job, pause_reason="job")

    assert [len(each) for each in console.get("attention").values()] == [3, 1, 0]
    console.act("approve", approved, reason="it matches")
    console.act("deny", denied)
    console.act("resolve", lost, outcome="applied", evidence="it is in the ledger")
    for action in ("pause", "resume", "cancel"):
        console.act(action, job)
        console.act(action, helper.id)
    console.act("compensate", applied, plan=console.act("plan", applied)["digest"])
    eventually(lambda: console.get("call", id=applied)["receipts"], interval=0.2)
    company.proxy.cli("schedule", "add", "hourly", "--every", "1h", "bank__balance")
    for view in ("pulse", "calls", "failed-undos", "runs", "schedules", "envelopes", "servers", "rules", "recovery"):
        console.get(view)
    for action in ("pause", "resume", "remove"):
        console.act(f"{action}_schedule", "hourly")
    console.get("undos", ids=applied)
    console.get("payload", id=applied, part="result")

    console.get("calls", 400, limit="many")
    console.request("api/tickets", {"ticket": "none"})
    Checked(console.base, helper.token).get("pulse", 401)
    Checked(console.base, company.user("bob").token).get("pulse", 403)
    console.get("call", 404, id="c_0")
    console.act("approve", denied, 409)
    console.get("calls", 413, search="x" * 201)
    assert console.failed == {400, 401, 403, 404, 409, 413}
    assert console.succeeded == OPERATIONS.keys() - {("post", "/api/tickets")}
    assert console.actions == set(SPEC["components"]["schemas"]["Order"]["properties"]["action"]["enum"])

    spans = [each["attributes"] for each in console.get("call", id=delegated)["spans"]]
    assert {(each["mcp_durable.principal"], each["enduser.id"]) for each in spans} == {("oauth:ada", "ada")}
    assert "helper" in [each.get("mcp_durable.delegatee") for each in spans]
