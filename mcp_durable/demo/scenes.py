"""The scenes. Each waits for events and never for luck, so a slow machine tells the same story."""

import asyncio
from collections.abc import Awaitable, Callable

from mcp_durable.core import jsontext, meta
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import counted
from mcp_durable.demo import bank, waterfall
from mcp_durable.demo.agent import Agent, DemoFailed, stamp
from mcp_durable.demo.stage import APPROVAL_ABOVE, Stage
from mcp_durable.demo.telling import Line, Scene
from mcp_durable.evidence.lookup import spans_of

_AGENT_TIMEOUT = 0.4
_LONGEST_SCENE = 60.0
_LARGE = {"order": "laptop", "amount": 900}
_FILES = {"rates.csv": "savings,2.1\n", "terms.md": "# Terms\n", "staff.txt": "Ada\nBob\n"}


def _charges(stage: Stage, scene: Scene, order: JsonObject, told: int, figure: str = "charges") -> str:
    charges = stage.ledger("charge", order=order["order"])
    scene.expect(figure, len(charges), told)
    return counted(len(charges), "charge") + (f", ${sum(each['amount'] for each in charges)}" if charges else "")


async def _run(stage: Stage, scene: Scene, *words: str) -> JsonObject:
    scene.command(*words)
    record: JsonObject = jsontext.loads(await stage.command(*words, "--json"))
    return record


async def _time_out_and_retry(stage: Stage, agent: Agent, order: JsonObject) -> JsonObject:
    with stage.slow_bank():
        first = agent.begin("charge", order)
        await stage.until_ledger("received", order=order["order"])
        await asyncio.sleep(_AGENT_TIMEOUT)
        agent.time_out(first)
        retry = agent.begin("charge", order)
    result = await agent.result(retry)
    await stage.until_ledger("charge", len(stage.ledger("received", order=order["order"])), order=order["order"])
    return result


async def timeout(stage: Stage, scene: Scene) -> None:
    direct, proxied = {"order": "book", "amount": 40}, {"order": "lamp", "amount": 40}
    scene.tell("The bank is slow. The agent times out on a charge, and tries again.")
    await _time_out_and_retry(stage, await stage.direct_agent(), direct)
    scene.found("ledger", f"without the proxy: {_charges(stage, scene, direct, 2, 'charges_direct')}", harm=True)
    result = await _time_out_and_retry(stage, await stage.agent(), proxied)
    scene.expect("replayed", stamp(result).get("replayed"), True)
    charges = _charges(stage, scene, proxied, 1, "charges_proxied")
    scene.found("ledger", f"with the proxy:    {charges}; the retry got its answer")


async def job(stage: Stage, scene: Scene) -> None:
    agent = await stage.agent()
    scene.tell("The agent starts a payroll job, which the proxy follows. You pause it.")
    with stage.slow_bank():
        pending = agent.begin("start_payroll", {"month": "may"})
        call_id = (await stage.until_call(tool="start_payroll", pause_reason="job"))["id"]
        paused = await _run(stage, scene, "pause", call_id)
        scene.expect("pause_reason", paused["pause_reason"], "paused")
        await _run(stage, scene, "resume", call_id)
    await agent.result(pending)
    record = await stage.operations.queries.show(call_id)
    jobs, polls = len(stage.ledger("job")), len(stage.ledger("poll"))
    scene.expect("state", record["state"], "completed")
    scene.expect("jobs", jobs, 1)
    states = f"{paused['state']} ({paused['pause_reason']}), then {record['state']}"
    scene.found("journal", f"{states}; the bank saw {counted(jobs, 'job')} and {counted(polls, 'poll')}")


async def delegate(stage: Stage, scene: Scene) -> None:
    agent, order = await stage.agent(), {"order": "gift", "amount": 75}
    issued = await _run(stage, scene, "delegate", "--to", "auditor", "--scope", "bank/audit")
    token = {meta.ENVELOPE: issued["token"]}
    scene.tell("The auditor tries a charge, which is outside its scope, then a long audit.")
    refused = await stage.operations.queries.show(stamp(await agent.call("charge", order, token))["id"])
    scene.expect("charge_state", refused["state"], "denied")
    scene.found("ledger", f"{_charges(stage, scene, order, 0)}; the call was {refused['state']}")
    with stage.slow_bank():
        cancels, pending = len(stage.ledger("cancel")), agent.begin("audit", {"month": "may"}, token)
        await stage.until_ledger("received", tool="audit")
        await _run(stage, scene, "cancel", issued["id"])
        await stage.until_ledger("cancel", cancels + 1)
        await agent.result(pending)
    audit = await stage.until_call(tool="audit")
    scene.expect("audit_state", audit["state"], "cancelled")
    scene.found("journal", f"the audit is {audit['state']}, and the cancel reached the bank")


async def kill(stage: Stage, scene: Scene) -> None:
    agent, order = await stage.agent(), {"order": "chair", "amount": 120}
    scene.tell("Mid-charge, the editor kills the proxy with SIGKILL. A new one retries.")
    with stage.slow_bank():
        agent.begin("charge", order)
        await stage.until_ledger("received", order=order["order"])
        await agent.kill()
    retry = stamp(await (await stage.agent()).call("charge", order))
    scene.expect("state", retry.get("state"), "completed")
    scene.expect("replayed", retry.get("replayed"), True)
    scene.found("ledger", f"{_charges(stage, scene, order, 1)}; the call outlived the kill")


async def approval(stage: Stage, scene: Scene) -> None:
    agent = await stage.agent()
    pending = agent.begin("charge", _LARGE)
    held = await stage.until_call(pause_reason="approval")
    scene.tell(f"A rule holds charges above ${APPROVAL_ABOVE}. The agent asks for ${held['arguments']['amount']}.")
    before = _charges(stage, scene, _LARGE, 0, "charges_before")
    await _run(stage, scene, "approve", held["id"])
    await agent.result(pending)
    scene.found("ledger", f"{before} while it was held; then {_charges(stage, scene, _LARGE, 1)}")


async def unknown(stage: Stage, scene: Scene) -> None:
    agent, order = await stage.agent(), {"order": "desk", "amount": 250}
    scene.tell("The bank crashes between a charge and its answer. The agent retries.")
    stage.crash_bank_at_next_charge()
    call_id = stamp(await agent.call("charge", order))["id"]
    scene.expect("retry_state", stamp(await agent.call("charge", order)).get("state"), "unknown")
    lost = await stage.operations.queries.show(call_id)
    scene.expect("attempts", lost["attempts"], 1)
    scene.found("journal", f"{lost['state']} after {counted(lost['attempts'], 'attempt')}; the retry was not sent")
    seen = await agent.call("find_charges", {"order": order["order"]})
    scene.expect("charges_found", seen.get("structuredContent"), {"charges": 1})
    settled = await _run(stage, scene, "resolve", call_id, "applied", "--evidence", "found")
    scene.expect("effect", settled["effect"], "applied")
    scene.found("ledger", f"{_charges(stage, scene, order, 1)}; the call is settled as {settled['effect']}")


async def compensation(stage: Stage, scene: Scene) -> None:
    call = await stage.until_call(tool="charge", arguments=_LARGE)
    scene.tell(f"The ${call['arguments']['amount']} charge was a mistake. Its rule says how to undo it.")
    await _run(stage, scene, "compensate", call["id"])
    effect, refunds = (await stage.operations.queries.show(call["id"]))["effect"], stage.ledger("refund")
    scene.expect("effect", effect, "compensated")
    scene.expect("refunded", [each["amount"] for each in refunds], [_LARGE["amount"]])
    scene.found("ledger", f"{counted(len(refunds), 'refund')}, ${refunds[0]['amount']}; the charge is {effect}")


async def undo(stage: Stage, scene: Scene) -> None:
    agent, folder = await stage.agent(), stage.folder / bank.FILES
    folder.mkdir()
    for name, text in _FILES.items():
        (folder / name).write_text(text)

    def intact() -> int:
        return sum((folder / name).read_text() == text for name, text in _FILES.items())

    # A run of its own keeps the command from other work in the same home.
    run = f"tidy-{stage.folder.name.removeprefix('run-')}"
    scene.tell("The agent overwrites three of the bank's files. A rule captures them first.")
    scene.tell("The reference filesystem server needs no such rule: one comes built in.")
    for name in _FILES:
        await agent.call("write_file", {"name": name, "text": "TODO"}, {meta.RUN: run})
    scene.expect("intact_before", intact(), 0)
    await _run(stage, scene, "compensate", run)
    scene.expect("intact", intact(), len(_FILES))
    scene.found("disk", f"{', '.join(_FILES)} are back as they were")


async def spans(stage: Stage, scene: Scene) -> None:
    call = await stage.until_call(tool="charge", arguments=_LARGE)
    ids = (call["id"], call["compensation"])
    found = await stage.operations.journal.read(lambda tx: [span for each in ids for span in spans_of(tx, each)])
    scene.expect("open_spans", sum(span["end"] is None for span in found), 0)
    scene.expect("approval_spans", sum(span["name"] == "approval" for span in found), 1)
    scene.figures["spans"] = found
    scene.tell("That charge from request to refund, as OpenTelemetry spans from the journal.")
    for row in waterfall.draw(sorted(found, key=lambda span: span["start"])):
        scene.add(Line("drawing", row))


async def receipts(stage: Stage, scene: Scene) -> None:
    (stage.folder / "receipts.jsonl").write_bytes(await stage.command("receipts", "export"))
    (stage.folder / "key.pem").write_bytes(await stage.command("receipts", "key"))
    checked = await _run(stage, scene, "receipts", "verify", "receipts.jsonl", "--key", "key.pem")
    scene.expect("verified", checked["ok"] and checked["receipts"] >= len(await stage.calls()), True)
    scene.figures |= {"receipts": checked["receipts"], "kinds": checked["kinds"]}
    scene.found("journal", f"{counted(checked['receipts'], 'receipt')} in one signed chain, verified offline")


SCENES: dict[Callable[[Stage, Scene], Awaitable[None]], str] = {
    timeout: "A timeout and a retry",
    job: "A job that is paused",
    delegate: "A delegate, refused and then cancelled",
    kill: "A kill and a reconnect",
    approval: "An approval",
    unknown: "An unknown outcome, settled",
    compensation: "A compensation",
    undo: "Three files overwritten, and brought back",
    spans: "The span tree",
    receipts: "Verified receipts",
}


async def play(stage: Stage, on_line: Callable[[Line], None]) -> list[Scene]:
    """Raises `DemoFailed` at the first scene that does not turn out as told."""
    scenes = []
    for number, (act, title) in enumerate(SCENES.items(), 1):
        on_line(Line("title", f"{number}. {title}"))
        scenes.append(scene := Scene(act.__name__, title, on_line))
        try:
            async with asyncio.timeout(_LONGEST_SCENE):
                await act(stage, scene)
        except (DemoFailed, TimeoutError) as error:
            why = str(error).rstrip(".") or f"it took more than {_LONGEST_SCENE:g}s"
            advice = "Run the demo with --home DIR to keep its journal and logs."
            raise DemoFailed(f'Scene {number}, "{title}", did not turn out as told: {why}. {advice}') from None
    return scenes
