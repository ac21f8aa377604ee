"""The questions that a held call has for its client, and that client's replies, as the gateway sees them.

It knows who may be asked for an approval. How a question is put, in either era, is left to the gateway.
"""

from collections.abc import Callable
from functools import partial

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import is_delegate
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.engine.options import BadRequest
from mcp_durable.engine.run.waiters import Waiter
from mcp_durable.engine.steps import questions
from mcp_durable.engine.workspace import Workspace
from mcp_durable.journal import Journal, Tx
from mcp_durable.tools.tool import Tool


async def token_lives(journal: Journal, path: str) -> bool:
    """For a delegated envelope. It reads the journal, since any process may have cancelled that just now."""
    return await journal.read(partial(questions.death_of, path=path)) is None


class Replies:
    def __init__(self, journal: Journal, workspace: Workspace) -> None:
        self._journal = journal
        self._workspace = workspace

    def asks_approval(self, waiter: Waiter, call: Call) -> bool:
        """Never a delegate or an authenticated caller, who would approve their own call.

        Nor an outer proxy, whose client may be either.
        """
        if call.pause_reason is not PauseReason.APPROVAL or not waiter.caller.local or waiter.relayed:
            return False
        modes = waiter.client.capabilities.get("elicitation")
        takes_forms = isinstance(modes, dict) and (not modes or "form" in modes)
        current = self._workspace.settings.rule_for_call(call)
        approvals = [rule.approval for rule in (call.rule, current) if rule.approval]
        return takes_forms and bool(approvals) and all(each.elicit and not each.by for each in approvals)

    async def questions(self, call: Call) -> JsonObject:
        """`requests` by key, and `extras`: the other fields of the upstream's `input_required`."""
        if call.pause_reason is PauseReason.INPUT and await self.cancel_if_orphaned(call):
            return {"requests": {}, "extras": {}}
        return await self._journal.read(partial(questions.for_client, call=call))

    async def cancel_if_orphaned(self, call: Call) -> bool:
        """Nobody is asked for a call whose token has died, so one that waits for replies can only end."""
        if not is_delegate(call.caller_path) or await token_lives(self._journal, call.caller_path):
            return False
        await self._journal.write(partial(questions.cancel_orphan, known=call), sync=True, locking=call)
        return True

    def last_words(self, waiter: Waiter, call: Call, tool: Tool | None) -> str:
        """What the server of a call with no answer said of the failure, if its caller may see that."""
        if waiter.active and waiter.active.notice and not call.answered:
            return waiter.active.notice
        if tool and call.phase is Phase.FAILED and not (call.answered or call.verdict):
            return tool.upstream.last_words.for_viewer(waiter.caller.envelope.path)
        return ""

    def request_state(self, waiter: Waiter, call: Call) -> str:
        return questions.request_state(call.id, call.round, waiter.caller.envelope.id, self._journal.key)

    async def take_round(self, waiter: Waiter, asked: Call, replies: JsonObject) -> None:
        """A legacy client's replies, unless the call has moved on since it was asked."""

        def take(tx: Tx) -> None:
            call = tx.calls.get(asked.id)
            if call and (call.round, call.pause_reason) == (asked.round, asked.pause_reason):
                self._take(tx, waiter, call, replies)

        await self._journal.write(take, sync=True, locking=asked, owed=asked.pause_reason is PauseReason.INPUT)

    async def take_for_task(self, asked: Call, replies: JsonObject) -> None:
        def take(tx: Tx) -> None:
            call = tx.calls.get(asked.id)
            if call and call.attempts == asked.attempts:
                questions.take_some(tx, call, replies)

        await self._journal.write(take, locking=asked)

    def continuation(self, waiter: Waiter, tool: Tool | None, params: JsonObject) -> Callable[[Tx], Call]:
        """The step that finds the call of a modern client's `requestState`, and gives it that client's replies."""
        replies = {key: {"result": reply} for key, reply in params.get("inputResponses", {}).items()}
        arguments = tool and jsontext.digest(tool.sanitized.restore(params.get("arguments") or {}), self._journal.key)

        def take(tx: Tx) -> Call:
            call, round_number = questions.read_state(tx, params["requestState"], waiter.caller.envelope.id) or (
                None,
                0,
            )
            if call is None or (tool and (tool.label, arguments) != (call.label, call.arguments_digest)):
                raise BadRequest("The requestState was not issued for this request. Nothing was sent.")
            if round_number == call.round and not call.delivered:
                return self._take(tx, waiter, call, replies)
            if round_number + 1 == call.round and call.unattended and not call.delivered:
                return call  # the request that brought these replies was lost, and this is its retry
            raise BadRequest(f"The requestState was already used, for call {call.id}. Nothing was sent again.")

        return take

    def _take(self, tx: Tx, waiter: Waiter, call: Call, replies: JsonObject) -> Call:
        if self.asks_approval(waiter, call):
            return questions.take_approval(tx, call, replies, f"{waiter.client.name or 'the client'} (elicitation)")
        return questions.take_round(tx, call, replies, waiter.caller.envelope.delegatee)
