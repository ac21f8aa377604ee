from tests.support.proxy import call_meta

CHARGE = {"ref": "a", "amount": 5}
LOST = {**CHARGE, "fault": "exit_after", "fault_times": 1}
UNDO = {"bank/charge": {"compensate": {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}}}}
APPROVAL = {"bank/charge": {"approval": True}}


def marks(run=None, attempt=None, id=None, key=None):
    given = {"run": run, "attempt": attempt, "tool-call-id": id, "idempotency-key": key}
    return {f"mcp-durable/{name}": value for name, value in given.items() if value is not None}


def charge(client, arguments=CHARGE, **given):
    """The proxy's stamp on the result, with the result's text."""
    result = client.call("bank__charge", arguments, marks(**given))
    return {**call_meta(result), "text": " ".join(block["text"] for block in result["content"])}


def charged(proxy, tool="charge"):
    return [effect["arguments"]["ref"] for effect in proxy.ledger.effects(tool)]


def of(ref):
    return {**CHARGE, "ref": ref}
