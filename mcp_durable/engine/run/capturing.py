"""The reads around one attempt of a write, and the read before an undo.

The write is still held, as not sent, while the first is made. So a crash there leaves nothing unknown. A read that
fails or is slow costs the write only its undo. So does any other write that may have come between the two.
"""

import logging
import time
from functools import partial

import anyio
from msgspec.structs import replace

from mcp_durable.core.calls import Call
from mcp_durable.core.captures import OVERLAPPED, NoUndo, Reader, State
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Effect, Phase
from mcp_durable.core.units import spoken_duration
from mcp_durable.engine.run.follow_up import read_state
from mcp_durable.engine.run.turns import Turn, line_of
from mcp_durable.engine.run.waiters import ActiveCall, ActiveCalls
from mcp_durable.engine.steps import captures
from mcp_durable.engine.steps.authorize import SendPermit, intact_request
from mcp_durable.engine.steps.captures import Outcome, Reading
from mcp_durable.engine.workspace import Route, Workspace
from mcp_durable.journal import Journal, Tx

logger = logging.getLogger(__name__)

_UNDO_PATIENCE = 30.0
"""An undo cannot go without its read, so it waits longer for it."""
_BETWEEN_LOOKS = 0.01


class Capturing:
    """For a call that has a turn. One that captures nothing only waits here."""

    def __init__(
        self, journal: Journal, workspace: Workspace, active_calls: ActiveCalls, active: ActiveCall, turn: Turn
    ) -> None:
        self._journal = journal
        self._workspace = workspace
        self._active_calls = active_calls
        self._active = active
        self._turn = turn
        self._limits = workspace.settings.captures
        self._patience = max(self._limits.timeout, _UNDO_PATIENCE) if active.call.expects else self._limits.timeout
        self._give_up = 0.0
        self._writes: int | None = None
        """The line's count of writes when the call had its server to itself. `None` if it never did."""
        self._on_retry: Reading | None = None
        """What was there when a write whose answer was lost was about to be sent again."""

    # Waiting

    async def wait(self) -> None:
        """For the calls ahead to be sent, and for a while for the writes among them to end."""
        await self._turn.has_come.wait()
        give_up = time.monotonic() + self._patience
        while others := self._writes_in_the_way():
            latest = max(others, key=lambda each: each.call.updated_at)
            left = min(give_up - time.monotonic(), latest.call.updated_at + self._patience - time.time())
            if left <= 0:
                return
            await latest.wait(left)
        self._writes = self._turn.line.writes

    def _writes_in_the_way(self) -> list[ActiveCall]:
        call = self._active.call

        def is_in_the_way(other: ActiveCall) -> bool:
            theirs = other.call
            if other is self._active or not other.running or theirs.is_read or line_of(theirs) != line_of(call):
                return False
            if theirs.phase is Phase.QUEUED:  # it waited for its server to start, and goes first
                return call.reads_first and other.turn is None and theirs.created_at <= call.created_at
            under_way = theirs.phase in (Phase.RUNNING, Phase.CANCELLED) and theirs.effect is Effect.UNKNOWN
            return under_way and (call.reads_first or theirs.captured is not None)

        return [] if call.is_read else list(filter(is_in_the_way, self._active_calls.by_id.values()))

    def _require_no_overlap(self, own_writes: int) -> None:
        if self._writes is None or self._turn.line.writes != self._writes + own_writes:
            raise NoUndo(OVERLAPPED)

    # Before

    async def before(self, route: Route) -> Reading | None:
        """`None` where nothing is to be read. It may be asked again, if that reading was overtaken."""
        call, rule = self._active.call, route.tool.rule
        if not call.reads_first or route.upstream is None:
            return None
        if call.captured and call.captured.missed:  # its read may be what ended its server
            return None
        if not call.expects and (rule.capture is None or rule.record == "digests"):
            return Reading(missed=captures.NOT_CAPTURED)
        reading = Reading()
        self._give_up = self._give_up or time.monotonic() + self._patience
        try:
            with anyio.fail_after(self._give_up - time.monotonic()):
                await self._read_before(reading)
        except Exception as error:
            reading.state, reading.missed = None, self._why(error, "before")
        if call.effect is not Effect.NONE:  # it may have landed already, so it keeps its first capture
            self._on_retry = reading
            return None
        reading.may_repeat = time.monotonic() < self._give_up
        return reading

    async def _read_before(self, reading: Reading) -> None:
        call = self._active.call
        request, write, written = await self._journal.read(partial(_requests, call=call))
        limit = write.captured.limit if call.expects and write.captured else self._limits.max_size
        reader = captures.reader_for(write, written, limit)
        reading.subject = captures.subject_of(write, reader, self._journal.key)
        if self._turn.hurried and not call.expects:
            raise NoUndo("its server had just left a read unanswered, so none was made before it")
        self._require_no_overlap(0)
        while any((writers := await self._writers(reading.subject)).values()):
            await anyio.sleep(_BETWEEN_LOOKS)
        reading.writers = frozenset(writers)
        state = await self._read(call, request, write, reader)
        self._require_no_overlap(0)
        is_to_keep = not call.expects and call.effect is Effect.NONE
        reading.state = captures.checked(call, request, state, limit) if is_to_keep else state

    # After

    async def after(self, permit: SendPermit) -> Outcome | None:
        """For a write that was answered, before anyone hears of that and can change the same thing again."""
        call, captured = permit.call, permit.call.captured
        if captured is None or captured.missed or call.rule.job:
            return None
        limit = self._limits.max_size + call.bytes_sent
        try:
            if (recipe := captures.recipe_of(call)) and not recipe.undo:
                return None
            self._require_no_overlap(1)
            with anyio.fail_after(self._patience):
                state = await self._read(call, permit.request, call, captures.reader_for(call, permit.request, limit))
                if (await self._writers(captured.subject)).keys() != {call.id}:
                    raise NoUndo(OVERLAPPED)
            self._require_no_overlap(1)
        except Exception as error:
            return Outcome(replace(captured, missed=self._why(error, "after")))
        return captures.outcome(captured, state, limit, self._on_retry, self._journal.key)

    async def _read(self, call: Call, request: JsonObject, write: Call, reader: Reader) -> State:
        by_pack = captures.recipe_of(write) is not None
        return await read_state(self._journal, self._workspace, call, request, reader, by_pack=by_pack)

    async def _writers(self, subject: str) -> dict[str, bool]:
        return await self._journal.look_up(partial(captures.writers, subject=subject))

    def _why(self, error: Exception, when: str) -> str:
        if isinstance(error, NoUndo):
            return error.message
        if isinstance(error, TimeoutError):
            self._turn.line.hurry()
            return f"the read {when} it was not done within {spoken_duration(self._patience)}"
        if isinstance(error, DurableError):
            return f"the read {when} it failed: {error.message.rstrip('.')}"
        # Its message may quote what was read.
        logger.error("The read %s call %s failed unexpectedly: %s", when, self._active.call.id, type(error).__name__)
        return f"the read {when} it failed"


def _requests(tx: Tx, call: Call) -> tuple[JsonObject, Call, JsonObject]:
    """Its own request, and the write whose capture says what to read, with that one's request."""
    write = tx.calls.get(call.compensates or "") if call.expects else call
    request = intact_request(tx, call)
    written = intact_request(tx, write) if write and call.expects else request
    if request is None or write is None or written is None:
        raise NoUndo("its arguments are no longer stored intact")
    return request, write, written
