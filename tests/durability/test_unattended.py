"""A call that nobody wants is cancelled in the end, and one that a client polls is not."""

import time

from tests.holds.kit import begin
from tests.support.proxy import eventually

DEADLINE = 5
SHORTENED = f"from mcp_durable.engine.run import attempt; attempt.UNATTENDED_DEADLINE = {DEADLINE}"


def test_polling_keeps_a_call_from_the_deadline_of_the_unattended(proxy):
    (proxy.root / "sitecustomize.py").write_text(SHORTENED)
    owner, other = (proxy.connect(env={"PYTHONPATH": proxy.root}) for _ in range(2))
    other.call("bank__echo", {"text": "ready"})
    gate, began = proxy.gate(), time.monotonic()
    polled, left = (begin(owner, "bank__charge", ref=ref, gate=gate.path) for ref in ("polled", "left"))

    def poll():
        assert other.send("tasks/get", {"taskId": polled}).result()["status"] == "working"
        return time.monotonic() - began > 1.5 * DEADLINE and proxy.ledger.entries("cancelled")

    assert [each["arguments"]["ref"] for each in eventually(poll, interval=0.1)] == ["left"]
    gate.open()
    proxy.wait_for_state(polled, "completed")
    proxy.wait_for_state(left, "cancelled")
