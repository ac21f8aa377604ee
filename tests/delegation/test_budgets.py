"""Budgets cover a whole subtree, in every process."""

from tests.delegation.kit import grant, issue
from tests.holds.kit import EVERY_CONTROL_TOOL, begin, collect, comes_to, refs, refusal, standing, stands, words


def test_three_processes_race_thirty_calls_against_a_budget_of_ten(proxy, store):
    proxy.configure(control_tools=EVERY_CONTROL_TOOL)
    parent = issue(proxy, "parent", "--max-calls", "10")
    clients = [proxy.connect(env=parent.env) for _ in range(3)]
    children = [grant(client, f"child {number}") for number, client in enumerate(clients)]
    for client in clients:
        client.tools()
    pending = [
        client.start("bank__charge", {"ref": f"{child.id}-{number}"}, child.meta)
        for number in range(10)
        for client, child in zip(clients, children, strict=True)
    ]
    assert sorted(standing(each.result()) for each in pending) == ["completed"] * 10 + ["denied"] * 20
    assert len(proxy.ledger.entries("received")) == 10
    spent = {each["id"]: each["spent"]["calls"] for each in proxy.cli("envelopes")}
    assert spent[parent.id] == sum(spent[child.id] for child in children) == 10


def test_cost_identical_calls_and_held_calls_all_count(proxy):
    rules = {"bank/charge": {"cost": 0.1}, "bank/refund": {"approval": True}}
    proxy.configure(tools=rules, control_tools=EVERY_CONTROL_TOOL)
    one, other = proxy.connect(), proxy.connect()

    def outcomes(envelope, tool, *refs):
        return [standing((one, other)[n % 2].call(tool, {"ref": ref}, envelope.meta)) for n, ref in enumerate(refs)]

    thrifty = grant(one, "thrifty", max_cost=0.3)
    assert outcomes(grant(one, "child", thrifty), "bank__charge", *"abcd") == ["completed"] * 3 + ["denied"]
    assert outcomes(thrifty, "bank__balance", "free") == ["completed"]

    looping = grant(one, "looping", max_identical=2)
    denied = [state == "denied" for state in outcomes(looping, "bank__echo", *"aaaaba")]
    assert denied == [False, False, True, True, False, False]

    single = grant(one, "single", max_calls=1)
    held = begin(one, "bank__refund", single.meta)
    assert "max_calls is 1" in words(other.call("bank__balance", {}, single.meta))
    one.call("durable_cancel", {"id": held})
    assert outcomes(single, "bank__balance", "a", "b") == ["completed", "denied"]

    tree = proxy.run("envelopes").stdout
    assert "0.3/0.3" in tree
    assert "1/1" in tree
    assert tree.index("thrifty") < tree.index("  └ ") < tree.index("child") < tree.index("looping")


def test_calls_past_the_outstanding_limit_wait_in_order_in_a_bounded_queue(proxy):
    proxy.configure(max_queue=4, control_tools=EVERY_CONTROL_TOOL)
    clients, gate = [proxy.connect(), proxy.connect()], proxy.gate()
    parent = grant(clients[0], "parent", max_outstanding=1)
    children = [grant(clients[0], name, parent) for name in "xy"]
    begin(clients[0], "bank__charge", parent.meta, ref="first", gate=gate.path, effect_at="end")
    ids = [begin(clients[n % 2], "bank__charge", children[n // 2].meta, ref=ref) for n, ref in enumerate("abcd")]
    assert {stands(clients[0], id) for id in ids} == {"backpressure"}
    overflow = clients[1].call("bank__charge", {"ref": "overflow"}, parent.meta)
    assert (standing(overflow), "limit is 4" in words(overflow)) == ("denied", True)
    clients[1].call("bank__charge", {"ref": "unlimited"})
    clients[0].call("durable_cancel", {"id": ids[1]})

    gate.open()
    assert standing(collect(clients[0], ids[-1])) == "completed"
    assert refs(proxy) == ["unlimited", "first", "a", "c", "d"]


def test_a_changed_budget_binds_calls_that_are_already_held(proxy):
    client, gate = proxy.connect(), proxy.gate()
    helper = issue(proxy, "helper", "--max-calls", "9", "--max-outstanding", "1")
    ids = [begin(client, "bank__charge", helper.meta, ref=ref, gate=gate.path) for ref in "abcd"]
    assert "Only an operator" in refusal(proxy, "limit", helper.id, "--max-calls", "99", env=helper.env)
    proxy.cli("limit", helper.id, "--max-outstanding", "2")
    proxy.ledger.wait_for("effect", 2)
    proxy.cli("limit", helper.id, "--max-calls", "2")
    gate.open()
    for id in ids[2:]:
        comes_to(client, id, "denied")
    assert sorted(refs(proxy)) == ["a", "b"]
