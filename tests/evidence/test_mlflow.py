"""The span tree, read back through a real backend's API."""

import asyncio
import json
import urllib.error
import urllib.request

import pytest

from mcp_durable.catalog.settings import Settings
from mcp_durable.evidence.service import check_endpoint
from mcp_durable.evidence.variables import Variables
from tests.evidence.kit import BACKGROUND, charge
from tests.support import tools
from tests.support.proxy import Proxy, eventually, free_port, http_status

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@pytest.fixture
def mlflow(tmp_path):
    """In a world of its own, so that it outlives a kill of the proxy's."""
    programs, port, world = tools.python_env("mlflow"), free_port(), Proxy(tmp_path)
    url = f"http://127.0.0.1:{port}"
    command = [programs / "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", "1"]
    try:
        process, log = world.spawn(command, QUIET)
        eventually(lambda: process.poll() is not None or http_status(url, "/health") == 200, 300, log.read_text, 0.5)
        assert process.poll() is None, log.read_text()
        yield url
    finally:
        world.close()


def read_trace(url, trace_id):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"{url}/api/3.0/mlflow/traces/get?trace_id=tr-{trace_id}&allow_partial=true") as reply:
            return json.load(reply)["trace"].get("spans", [])
    except urllib.error.HTTPError:
        return []


@pytest.mark.timeout(480)
def test_mlflow_shows_an_approval_across_a_restart_as_one_tree(proxy, mlflow):
    telemetry = {"endpoint": mlflow, "headers": {"x-mlflow-experiment-id": "0"}, "metrics": False}
    proxy.configure(telemetry=telemetry, tools={"bank/charge": {"approval": True}})
    id = charge(proxy.connect(), meta=BACKGROUND)
    proxy.kill_all()
    proxy.connect()
    proxy.cli("approve", id)
    trace_id = proxy.wait_for_state(id, "completed")["trace_id"]
    eventually(lambda: len(read_trace(mlflow, trace_id)) == 4, 90, lambda: proxy.cli("stats"), 0.5)
    spans = read_trace(mlflow, trace_id)
    names = {span["span_id"]: span["name"] for span in spans}

    assert {span["name"]: names.get(span.get("parent_span_id")) for span in spans} == {
        "tools/call bank__charge": None,
        "execute_tool bank__charge": "tools/call bank__charge",
        "approval": "execute_tool bank__charge",
        "tools/call charge": "execute_tool bank__charge",
    }
    (call,) = (span for span in spans if span["name"].startswith("execute_tool"))
    attributes = {each["key"]: each["value"].get("string_value") for each in call["attributes"]}
    assert (attributes["gen_ai.tool.call.id"], attributes["mcp_durable.terminal_state"]) == (id, "completed")
    assert asyncio.run(check_endpoint(Settings(telemetry=telemetry), Variables({}))) == (True, f"{mlflow} takes traces")
