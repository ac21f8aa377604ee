"""What each integration must do with its real framework. Effects are counted in the bank's ledger.

A scenario is given a `Stage`, and runs beside others.
"""

import json
import re
import shlex

from tests.integrations.agents import PATIENCE
from tests.support.proxy import COMMAND, eventually
from tests.support.relay import Relay

SCENARIOS = []
FIVE_WRITES = ["a", "b", "b", "c", "d"]
NEEDS_APPROVAL = 500


def scenario(only=None, hurried=False):
    """`only` names one framework. A `hurried` one gives its framework a short timeout."""

    def register(play):
        play.only, play.hurried = only, hurried
        SCENARIOS.append(play)
        return play

    return register


def one_by_one(account, refs):
    return [[account.charge(ref)] for ref in refs]


def assert_saw_only_charges(outcome, count=1):
    """No hand-off, timeout or pause has cost the model a turn."""
    assert outcome.pauses == [], outcome
    results = [turn for turn in outcome.shown if turn]
    assert len(results) == count, outcome
    assert all("charged" in json.loads(text) for turn in results for text in turn), outcome


# Kills


def kill_at_every_point(stage, checkpoint):
    """Returns how many ids the model's calls had."""
    account = stage.account()
    agent = stage.agent(one_by_one(account, FIVE_WRITES), checkpoint=checkpoint)
    points = [(point, turn) for turn in range(5) for point in ("asked", "sending", "answered")] + [("asked", 5)]
    ids = set()
    for number, point in enumerate(points):
        outcome = agent.begin(kill=point, resumes=number > 0).end()
        assert outcome.killed == point, outcome
        assert account.refs() == FIVE_WRITES[: point[1] + (point[0] == "answered")], point
        ids.update(outcome.sending)
    assert agent.resume().pauses == []
    assert account.refs() == FIVE_WRITES
    return len(ids)


@scenario()
def a_write_that_the_proxy_dies_in_pauses_for_a_verdict(stage):
    world = stage.own_world()
    world.configure()
    account, proxy = stage.account(world), world.serve_http()
    turns = [[account.charge("a", gate=world.gate().path, progress=1)]]
    with Relay(proxy.port) as relay:
        life = stage.agent(turns, server={"url": f"{relay.base}/mcp"}, reconnects=True).begin()
        eventually(account.refs, PATIENCE)
        if stage.framework.module == "langgraph":  # its SDK does not notice the end of a stream that has begun
            eventually(lambda: relay.streaming(b"tools/call"), PATIENCE)
        world.kill_all()
        world.serve_http(port=proxy.port)
        assert [pause["awaits"] for pause in life.end().pauses] == ["verdict"]
    assert account.refs() == ["a"]


@scenario()
def five_writes_where_the_framework_keeps_its_ids(stage):
    assert kill_at_every_point(stage, "turns") == 5


@scenario()
def five_writes_where_the_model_makes_new_ids(stage):
    assert kill_at_every_point(stage, "results") == 15


@scenario()
def without_the_integration_a_kill_charges_twice(stage):
    account = stage.account()
    agent = stage.agent(one_by_one(account, "a"), durable=False)
    agent.prompt(kill=("answered", 0))
    agent.resume()
    assert account.refs() == ["a", "a"]


@scenario()
def calls_of_one_turn_each_run_once_in_any_order(stage):
    account = stage.account()
    turn = [account.charge(ref) for ref in "aab"]
    shape = "tool_node" if stage.framework.module == "langgraph" else None
    agent = stage.agent([turn], checkpoint="results", shape=shape)
    agent.prompt(kill=("answered", 0))
    assert agent.resume(turns=[[("bank__balance", {}), *reversed(turn)]]).pauses == []
    assert sorted(account.refs()) == ["a", "a", "b"]


# Deliberate repeats


@scenario()
def equal_calls_in_one_turn_and_in_the_next_prompt_all_run(stage):
    account = stage.account()
    agent = stage.agent([[account.charge("a")] * 2])
    agent.prompt()
    agent.prompt()
    assert account.refs() == ["a"] * 4


@scenario()
def a_trimmed_history_swallows_no_repeat(stage):
    account = stage.account()
    stage.agent(one_by_one(account, "aaa"), forgets=True).prompt()
    assert account.refs() == ["a"] * 3


@scenario()
def a_name_alone_swallows_no_repeat(stage):
    account = stage.account()
    agent = stage.agent(one_by_one(account, "a"), checkpoint=None)
    agent.prompt()
    agent.prompt()
    assert account.refs() == ["a", "a"]


@scenario()
def a_script_that_starts_over_as_a_new_attempt_repeats_nothing(stage):
    account = stage.account()
    agent = stage.agent(one_by_one(account, FIVE_WRITES), checkpoint=None)
    agent.prompt(attempt="1", kill=("answered", 1))
    assert agent.prompt(attempt="2").pauses == []
    assert account.refs() == FIVE_WRITES


@scenario()
def two_runs_with_equal_calls_both_run(stage):
    account, gate = stage.account(), stage.world.gate()
    turns = [[account.charge("a", gate=gate.path)]]
    lives = [stage.agent(turns).begin() for _ in range(2)]
    eventually(lambda: account.refs() == ["a", "a"], PATIENCE, account.refs)
    gate.open()
    for life in lives:
        assert_saw_only_charges(life.end())


# Pauses


@scenario()
def an_approval_after_the_agent_has_exited(stage):
    account = stage.account()
    agent = stage.agent([[account.charge("a", NEEDS_APPROVAL), account.charge("b")]])
    [pause] = agent.prompt().pauses
    assert pause["awaits"] == "approval"
    undecided = agent.resume()
    assert (undecided.pauses, undecided.shown) == ([pause], [])
    assert account.refs() == ["b"]

    assert stage.world.cli(*shlex.split(pause["command"])[1:])["id"] == pause["call_id"]
    assert_saw_only_charges(agent.resume())
    assert account.refs() == ["b", "a"]


@scenario()
def a_denial_reaches_the_model(stage):
    account = stage.account()
    agent = stage.agent([[account.charge("a", NEEDS_APPROVAL)]])
    [pause] = agent.prompt().pauses
    stage.world.cli("deny", pause["call_id"], "--reason", "Too much")
    assert "Too much" in agent.resume().shown[0][0]
    assert account.refs() == []


@scenario()
def an_unknown_write_pauses_its_run_and_its_twin_in_another(stage):
    account = stage.account()
    turns = [[account.charge("a", fault="cut", fault_times=1)]]
    first, second = stage.agent(turns), stage.agent(turns)
    [pause] = first.prompt().pauses
    assert pause["awaits"] == "verdict"
    assert pause["command"].startswith(f"mcp-durable resolve {pause['call_id']} ")
    assert second.prompt().pauses == first.resume().pauses == [pause]
    assert account.refs() == ["a"]

    stage.world.cli("resolve", pause["call_id"], "applied", "--evidence", "It is in the ledger")
    assert first.resume().pauses == []
    assert account.refs() == ["a"]
    assert_saw_only_charges(second.resume())
    assert account.refs() == ["a", "a"]


@scenario()
def a_failed_run_is_undone_latest_first(stage):
    account = stage.account()
    agent = stage.agent(one_by_one(account, "abcd"))
    agent.prompt(kill=("asked", 3))
    stage.world.cli("compensate", agent.run)
    eventually(lambda: len(account.refs("refund")) == 3, PATIENCE)
    assert account.refs("refund") == ["c", "b", "a"]


@scenario()
def the_example_in_the_manual(stage):
    account = stage.account()
    outcome = stage.agent([[account.charge("a", NEEDS_APPROVAL)]], example=stage.framework.example).prompt()
    assert_saw_only_charges(outcome)
    assert outcome.printed.endswith("Done.\n")
    assert account.refs() == ["a"]


# Waiting


@scenario()
def hand_offs_cost_no_turn(stage):
    account = stage.account()
    assert_saw_only_charges(stage.agent([[account.charge("a", sleep=3)]]).prompt())
    assert account.refs() == ["a"]


@scenario()
def a_cut_connection_costs_no_turn(stage):
    account, gate = stage.account(), stage.world.gate()
    with Relay(stage.proxy.port) as relay:
        server = {"url": f"{relay.base}/mcp"}
        life = stage.agent([[account.charge("a", gate=gate.path)]], server=server, reconnects=True).begin()
        eventually(account.refs, PATIENCE)
        waiting = eventually(lambda: [each for each in relay.links if is_waiting(each)], PATIENCE)
        waiting[0].cut()
        gate.open()
        assert_saw_only_charges(life.end())
    assert account.refs() == ["a"]


def is_waiting(link):
    return b'"tools/call"' in link.request and b'"result"' not in link.response and not link.is_cut


@scenario(hurried=True)
def timeouts_and_a_restart_of_the_proxy_cost_no_turn(stage):
    world = stage.own_world()
    account, gate, wrap = stage.account(world), world.gate(), ("--name", "bank", "--", *world.bank_command())
    proxy = world.serve_http(*wrap)
    turns = [[account.charge("a", tool="charge", sleep=5)], [account.charge("b", tool="charge")]]
    life = stage.agent(turns, server={"url": proxy.url}, timeout=3, send_after=gate.path, reconnects=True).begin()
    life.wait_until_sending()
    world.kill_all()
    gate.open()
    world.serve_http(*wrap, port=proxy.port)
    assert_saw_only_charges(life.end(), count=2)
    assert account.refs() == ["a", "b"]


@scenario()
def over_stdio_a_kill_charges_once(stage):
    world = stage.own_world()
    account = stage.account(world)
    server = {"command": COMMAND, "args": ["serve", "--name", "bank", "--", *world.bank_command()], "env": world.env}
    agent = stage.agent([[account.charge("a", tool="charge")]], server=server)
    agent.prompt(kill=("answered", 0))
    assert agent.resume().pauses == []
    assert account.refs() == ["a"]
    assert len(world.calls("--run", agent.run)) == 1


# What must not change


@scenario()
def an_upstreams_results_and_errors_are_shown_as_without_it(stage):
    declined = {"result": {"content": [{"type": "text", "text": "Declined"}], "isError": True}}
    paid = {"result": {"content": [{"type": "text", "text": "Paid"}], "structuredContent": {"paid": 5}}}
    errors = [{"error": {"code": -32000, "message": words}} for words in ("No funds", "Connection closed")]
    for replies in ([declined, paid, errors[0]], errors[1:]):
        turns = [[("bank__reply", reply)] for reply in replies]
        outcomes = [stage.agent(turns, durable=durable).begin().end(may_raise=True) for durable in (False, True)]
        plain, durable = ((each.shown, error_in(each.raised)) for each in outcomes)
        assert durable == plain, (durable, plain)
        assert [len(each.sending) for each in outcomes] == [len(replies)] * 2
    assert len(stage.world.ledger.effects("reply")) == 2 * 4


def error_in(traceback):
    return traceback and re.findall(r"^[\w.]+: .*", traceback, re.MULTILINE)[-1]


@scenario(hurried=True)
def with_no_proxy_a_write_is_not_sent_again(stage):
    account = stage.account()
    for ref, controls in {"slow": {"gate": stage.world.gate().path}, "cut": {"fault": "cut"}}.items():
        turns = [[account.charge(ref, tool="charge", **controls)]]
        stage.agent(turns, server={"url": stage.bank_url}, timeout=3).begin().end(may_raise=True)
    assert account.refs(kind="received") == ["slow", "cut"]


@scenario()
def a_missing_or_bad_run_is_refused(stage):
    account = stage.account()
    agent = stage.agent(one_by_one(account, "a"), checkpoint=None)
    assert "ValueError: The run must be" in agent.begin(run="two\nlines").end(may_raise=True).raised
    if stage.framework.module != "pydantic_ai":  # it always has a conversation
        assert re.search("ValueError: .* no run", agent.begin(run=None).end(may_raise=True).raised)
    assert account.refs() == []


# One framework's own


@scenario(only="pydantic_ai")
def a_write_that_is_not_made_again_is_left_over(stage):
    account = stage.account()
    agent = stage.agent(one_by_one(account, "ab"), checkpoint="results")
    agent.prompt(kill=("answered", 1))
    agent.resume(turns=one_by_one(account, "ac"))
    stage.world.cli("compensate", agent.run, "--left-over")
    assert eventually(lambda: account.refs("refund"), PATIENCE) == ["b"]


@scenario(only="langgraph")
def a_store_that_is_many_steps_behind_repeats_nothing(stage):
    account = stage.account()
    agent = stage.agent(one_by_one(account, "aab"), checkpoint="prompt")
    agent.prompt(kill=("answered", 1))
    assert len(agent.resume().sending) == 3
    assert account.refs() == ["a", "a", "b"]


@scenario(only="langgraph")
def subgraphs_direct_calls_and_loops_in_a_node_keep_their_calls_apart(stage):
    for shape, effects in {"subgraphs": 4, "direct": 2, "loop": 2}.items():
        account = stage.account()
        agent = stage.agent(one_by_one(account, "aa"), shape=shape)
        assert agent.prompt(kill=("answered", 0)).killed
        agent.resume()
        assert account.refs() == ["a"] * effects, shape


@scenario(only="langgraph")
def a_resume_does_not_answer_the_programs_own_interrupt(stage):
    account = stage.account()
    agent = stage.agent([[account.charge("a", NEEDS_APPROVAL)]], shape="asks")
    [pause] = agent.prompt().pauses
    assert agent.resume().pauses == [pause]
    stage.world.cli("approve", pause["call_id"])
    assert agent.resume().pauses == ["The program's own question"]
    assert agent.resume().pauses == []
    assert account.refs() == ["a"]


@scenario(only="langgraph")
def a_fork_runs_its_writes(stage):
    account = stage.account()
    agent = stage.agent(one_by_one(account, "a"))
    agent.prompt()
    agent.prompt(shape="fork")
    assert account.refs() == ["a", "a"]


@scenario(only="openai_agents")
def agents_behind_a_hand_off_or_a_tool_pause_and_repeat(stage):
    for shape in ("hand_off", "as_tool"):
        account = stage.account()
        agent = stage.agent([[account.charge("a", NEEDS_APPROVAL)]] * 3, shape=shape)
        outcome = agent.prompt()
        for _ in range(3):
            stage.world.cli("approve", outcome.pauses[0]["call_id"])
            outcome = agent.resume()
        assert (outcome.pauses, account.refs()) == ([], ["a"] * 3), shape


@scenario(only="openai_agents")
def a_guardrail_comes_before_the_call(stage):
    account = stage.account()
    assert stage.agent(one_by_one(account, "a"), shape="guarded").prompt().shown[-1] == ["The guardrail says no."]
    assert account.refs() == []


@scenario(only="openai_agents")
def a_session_that_begins_again_tells_its_model_of_a_replay(stage):
    account = stage.account()
    first = stage.agent(one_by_one(account, "a"))
    first.prompt()
    assert "nothing was sent again" in stage.agent(first.turns, run=first.run).prompt().shown[-1][0]
    assert account.refs() == ["a"]
