"""A Strands agent, with a scripted model and a session in files."""

import json
from datetime import timedelta

import life as lives
from mcp import StdioServerParameters, stdio_client
from strands import Agent
from strands.hooks import AfterToolCallEvent, BeforeModelCallEvent, BeforeToolCallEvent, MessageAddedEvent
from strands.models import Model
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.tools.mcp import MCPClient

from mcp_durable.integrations.strands import Durable


class ScriptedModel(Model):
    def __init__(self, life):
        self.life = life

    def get_config(self):
        return {}

    def update_config(self, **_):
        raise AssertionError("Strands demands this method.")

    def structured_output(self, *_, **__):
        raise AssertionError("Strands demands this method.")

    async def stream(self, messages, *_, **__):
        results = [block["toolResult"] for block in messages[-1]["content"] if "toolResult" in block]
        turn = self.life.next_turn([(each["toolUseId"], text_of(each)) for each in results])
        yield {"messageStart": {"role": "assistant"}}
        for id, tool, arguments in turn:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": id, "name": tool}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
            yield {"contentBlockStop": {}}
        if not turn:
            yield {"contentBlockDelta": {"delta": {"text": "Done."}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if turn else "end_turn"}}


def text_of(result):
    return "\n".join(block["text"] for block in result["content"])


async def live(life):
    def sending(event: BeforeToolCallEvent):
        if life.timeout:
            event.selected_tool.timeout = timedelta(seconds=life.timeout)
        life.sending(event.tool_use["toolUseId"])

    def answered(event: AfterToolCallEvent):
        life.answered(event.tool_use["toolUseId"])

    def forget(event: BeforeModelCallEvent):
        if life.forgets:
            del event.agent.messages[1:]

    async def save_results(event: MessageAddedEvent):
        if life.checkpoint == "results" and event.message["role"] == "user":
            await session.save_snapshot(event.agent, is_latest=True)

    if "url" in life.server:
        bank = MCPClient(url=life.server["url"], auto_reconnect=life.reconnects)
    else:
        bank = MCPClient(lambda: stdio_client(StdioServerParameters(**life.server)), auto_reconnect=life.reconnects)
    session = None
    if life.checkpoint:
        when = "message" if life.checkpoint == "turns" else "invocation"
        session = SnapshotSessionManager(life.run, storage=LocalFileStorage(str(life.folder)), save_latest_on=when)
    hooks = [Durable(run=None if session else life.run, attempt=life.attempt)] if life.durable else []
    agent = Agent(ScriptedModel(life), tools=[bank], session_manager=session, hooks=hooks, callback_handler=None)
    for hook in (sending, answered, forget, save_results):
        agent.add_hook(hook)

    paused = json.loads(life.saved() or "[]")
    responses = [{"interruptResponse": {"interruptId": id, "response": "yes"}} for id in paused]
    result = await agent.invoke_async((responses or None) if life.resumes else lives.PROMPT)
    life.save(json.dumps([each.id for each in result.interrupts or ()]))
    return [each.reason for each in result.interrupts or ()]


lives.serve(live, ScriptedModel)
