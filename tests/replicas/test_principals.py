"""One principal's transaction is frozen, on real replicas."""

from receipts.keys import new_private_key
from tests.evidence.kit import exported
from tests.replicas.team import BACKGROUND, keyed
from tests.support.postgres import frozen_principal
from tests.support.proxy import call_id


def test_a_frozen_principal_delays_no_other_and_no_receipt_is_missed(company, proxy, database):
    proxy.store = database
    (key := proxy.root / "receipts.pem").write_bytes(new_private_key())
    company.configure(receipts_key=str(key), tools={"bank/refund": {"approval": True}})
    replicas, ops = company.start(2), company.user("olga", "ops")
    ada, bob = ([company.user(name).on(each) for each in replicas] for name in ("ada", "bob"))
    for client in (*ada, *bob):
        client.call("bank__echo", {"text": "hello"})
    gate, slow = proxy.gate(), proxy.gate()
    answered_meanwhile = ada[0].start("bank__charge", {"ref": "ada 0", "gate": gate.path})
    first = bob[0].start("bank__charge", {"ref": "twice", "gate": slow.path})
    proxy.ledger.wait_for("effect", 2)

    with frozen_principal(database, "oauth:ada"):
        gate.open()
        waiting = [answered_meanwhile, *(each.start("bank__charge", {"ref": "ada 1"}, keyed("k")) for each in ada)]
        again = bob[1].start("bank__charge", {"ref": "twice", "gate": slow.path})  # it needs the other replica's word
        proxy.ledger.wait_for("effect", 2, arguments={"ref": "twice"})
        slow.open()
        ids = [call_id(each.result()) for each in (first, again)]
        ids.append(call_id(bob[1].call("bank__refund", {"ref": "bob"}, BACKGROUND)))
        ops.console(replicas[0]).act("approve", ids[-1])
        assert not bob[0].call("durable_wait", {"call_id": ids[-1]}).get("isError")
        assert not any(each.ended.is_set() for each in waiting)

    assert not any(each.result().get("isError") for each in waiting)
    assert len(proxy.ledger.entries("effect", arguments={"ref": "ada 1"})) == 1
    sealed = [each["invocation_id"] for each in exported(proxy) if each["kind"] == "call"]
    assert sorted(sealed) == sorted(call["id"] for call in proxy.calls())
