"""What the page asks for. Each answer is one query or one operation, and a change of shape."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, tzinfo
from enum import StrEnum
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mcp_durable.console import display, rules
from mcp_durable.console.servers import Servers
from mcp_durable.core.errors import DurableError, NotFound, Refusal
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.model import Model, checked
from mcp_durable.core.periods import period
from mcp_durable.core.schedules import NO_WORKER
from mcp_durable.core.states import CHANGES, Effect, PauseReason, State
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.overview import MOST_COUNTED, Overview
from mcp_durable.engine.schedules import Schedules
from mcp_durable.engine.undoing import Undoing
from mcp_durable.evidence.measures import COUNTS, TIMES
from mcp_durable.journal import CallFilter, Slot

Query = Mapping[str, str]

FOR_APPROVERS = ("pulse", "attention", "calls", "call", "payload")
"""The views that are narrowed to an approver's own calls. The others are for operators."""

_PAGE = 50
_MOST_SEARCH = 200
_COMPENSATION_PATIENCE = 5
_PARTS: dict[str, tuple[Slot, tuple[str, ...]]] = {
    "arguments": ("request", ("arguments",)),
    "result": ("answer", ("result", "error")),
    "questions": ("input", ("requests",)),
}


class Order(Model):
    action: Literal[
        "approve",
        "deny",
        "resolve",
        "cancel",
        "pause",
        "resume",
        "plan",
        "compensate",
        "pause_schedule",
        "resume_schedule",
        "remove_schedule",
    ]
    id: str
    """Or a schedule's name."""
    reason: str | None = None
    outcome: str = ""
    evidence: str = ""
    plan: str = ""
    """The digest of the plan that the operator saw."""


class Recent:
    """Keeps a costly answer for 100 times as long as it took, so that open pages cost the journal a hundredth."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._answer: JsonObject = {}
        self._good_until = 0.0

    async def get(self, compute: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        async with self._lock:
            if (began := time.monotonic()) >= self._good_until:
                self._answer = await compute()
                self._good_until = (now := time.monotonic()) + min(100 * (now - began), 60)
            return self._answer


def _number(query: Query, name: str) -> int | None:
    if not (text := query.get(name)):
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text)):
        raise DurableError(f"{name} must be a whole number from 1 up.", code="usage")
    return int(text)


def _choice(query: Query, name: str, among: type[StrEnum]) -> tuple[str, ...]:
    if (given := query.get(name)) and given not in list(among):
        raise DurableError(f"{name} must be one of {', '.join(among)}.", code="usage")
    return (given,) if given else ()


def _flag(query: Query, name: str) -> bool:
    if (given := query.get(name) or "false") not in ("true", "false"):
        raise DurableError(f"{name} must be true or false.", code="usage")
    return given == "true"


def _zone(query: Query, name: str) -> tzinfo:
    try:
        return ZoneInfo(given) if (given := query.get(name)) else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DurableError(f"{name} must be a time zone, such as Europe/Berlin.", code="usage") from None


async def _pulse(overview: Overview, query: Query) -> JsonObject:
    actor = {"actor": overview.actor.name, "operator": not overview.actor.only_approves}
    return {**await overview.pulse(), **actor, "most_counted": MOST_COUNTED}


async def _attention(overview: Overview, query: Query) -> JsonObject:
    return {name: [*map(display.call, calls)] for name, calls in (await overview.attention()).items()}


async def _calls(overview: Overview, query: Query) -> JsonObject:
    if len(search := query.get("search", "").strip()) > _MOST_SEARCH:
        raise Refusal(f"The search is {len(search)} characters; the limit is {_MOST_SEARCH}.", code="too_large")
    since, until = period(query.get("since") or None, query.get("until") or None, time.time(), _zone(query, "zone"))
    wanted = CallFilter(
        states=_choice(query, "state", State),
        effects=CHANGES if query.get("effect") == "changed" else _choice(query, "effect", Effect),
        pause_reason=next(iter(_choice(query, "held", PauseReason)), None),
        run=query.get("run") or None,
        since=since,
        until=until,
        errors=_flag(query, "errors"),
        workspaces=(folder,) if (folder := query.get("workspace")) else (),
        search=search or None,
    )
    limit = min(_number(query, "limit") or _PAGE, _PAGE)
    page = await overview.page(wanted, limit, _number(query, "below"), query.get("envelope"))
    return {**page, "calls": [*map(display.row, page["calls"])]}


async def _call(overview: Overview, query: Query) -> JsonObject:
    return display.detail(await overview.detail(query.get("id", "")))


async def _payload(overview: Overview, query: Query) -> JsonObject:
    if (part := query.get("part", "")) not in _PARTS:
        raise DurableError(f"part must be one of {', '.join(_PARTS)}.", code="usage")
    slot, keys = _PARTS[part]
    if (stored := await overview.payload(query.get("id", ""), slot)) is None:
        raise NotFound(f"The journal does not have this call's {part}. Payloads expire sooner than records.")
    value: object = next((stored[key] for key in keys if key in stored), {})
    return await asyncio.to_thread(display.paged, value, _number(query, "page") or 1)


async def _envelopes(overview: Overview, query: Query) -> JsonObject:
    found = await overview.trees(query.get("root"), query.get("below"))
    trees = [{**tree, "envelopes": [*map(display.envelope, tree["envelopes"])]} for tree in found["trees"]]
    return {**found, "trees": trees}


async def _runs(overview: Overview, query: Query) -> JsonObject:
    found = await overview.runs(query.get("below"))
    runs = [{**display.envelope(run), "latest": run["latest"] and display.row(run["latest"])} for run in found["runs"]]
    return {**found, "runs": runs}


async def _schedules(overview: Overview, query: Query) -> JsonObject:
    return {
        "schedules": [*map(display.schedule, await Schedules(overview.operations).records())],
        "no_worker": NO_WORKER,
    }


async def _failed_undos(overview: Overview, query: Query) -> JsonObject:
    return {"calls": [*map(display.call, await overview.failed_undos())]}


async def _undos(overview: Overview, query: Query) -> JsonObject:
    if len(ids := query.get("ids", "").split()) > display.MOST_PLANNED:
        raise Refusal(f"There are {len(ids)} ids; the limit is {display.MOST_PLANNED}.", code="too_large")
    return {"undos": await overview.undos(ids)}


def views() -> dict[str, Callable[[Overview, Query], Awaitable[JsonObject]]]:
    """By the name in `GET api/NAME`."""
    servers, figures = Servers(), Recent()

    async def recovery(overview: Overview, query: Query) -> JsonObject:
        return {**await figures.get(overview.figures), "about": {"counts": COUNTS, "times": TIMES}}

    return {
        "pulse": _pulse,
        "attention": _attention,
        "calls": _calls,
        "call": _call,
        "payload": _payload,
        "failed-undos": _failed_undos,
        "undos": _undos,
        "runs": _runs,
        "schedules": _schedules,
        "envelopes": _envelopes,
        "servers": servers.view,
        "rules": rules.view,
        "recovery": recovery,
    }


async def _compensate(operations: Operations, order: Order) -> JsonObject:
    plan = await Undoing(operations).compensate(order.id, dry_run=True)
    if order.action == "plan":
        return display.plan(plan)
    if order.plan != plan["digest"]:
        raise Refusal("What there is to undo has changed. Nothing was sent; look at the plan again.", code="moved_on")
    return display.plan(await Undoing(operations).carry_out(plan, patience=_COMPENSATION_PATIENCE))


async def _already(operations: Operations, order: Order) -> list[str]:
    """The engine takes a repeated cancel or verdict in silence. A person should hear that theirs was not the one."""
    if order.action not in ("cancel", "resolve") or order.id.startswith("e_"):
        return []
    field, done = ("cancel", "cancelled") if order.action == "cancel" else ("verdict", "settled")
    earlier = (await Overview(operations).summary(order.id))[field]
    return [f"It had already been {done} by {earlier['by']}, so nothing changed."] if earlier else []


async def act(operations: Operations, body: JsonObject) -> JsonObject:
    """`POST api/actions`. The record's `notes` are for the operator."""
    order = checked(Order, body)
    if order.action not in ("approve", "deny"):
        operations.actor.require_operator(order.action)
    already = await _already(operations, order)
    match order.action:
        case "approve":
            record = await operations.approve(order.id, order.reason)
        case "deny":
            record = await operations.deny(order.id, order.reason)
        case "resolve":
            record = await operations.resolve(order.id, order.outcome, order.evidence)
        case "cancel":
            record = await operations.cancel(order.id, order.reason)
        case "pause":
            record = await operations.pause(order.id)
        case "resume":
            record = await operations.resume(order.id)
        case "plan" | "compensate":
            record = await _compensate(operations, order)
        case "pause_schedule":
            record = await Schedules(operations).pause(order.id)
        case "resume_schedule":
            record = await Schedules(operations).resume(order.id)
        case "remove_schedule":
            record = await Schedules(operations).remove(order.id)
    record.pop("arguments", None)  # they may be huge, and the page has them
    return {**record, "notes": [*already, *record.get("notes", [])]}
