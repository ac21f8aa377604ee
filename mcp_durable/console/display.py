"""Values as the page gets them. A browser rounds large numbers as it parses them, so JSON to be read goes as text."""

import math
import re
from collections import Counter
from decimal import Decimal
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.records import for_a_list

PAGE_CHARACTERS = 20_000
_EXACT_INTEGERS = 2**53
MOST_PLANNED = 200
_MOST_OF_A_STEP = 4000
_WHOLE_STRINGS = re.compile(r'(?:[^"]++|"(?:[^"\\]++|\\.)*+")*+')


def text_of(value: Any) -> str:
    return jsontext.dumps(value, indent=2)


def exact(value: Any) -> Any:
    """With each number that a browser would change as a string."""
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [exact(item) for item in value]
    too_large = isinstance(value, int) and abs(value) >= _EXACT_INTEGERS
    if too_large or isinstance(value, Decimal) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def _outside_escape(text: str, at: int) -> int:
    """A page must not end between a backslash and what that escapes."""
    before = text[:at]
    return at + (len(before) - len(before.rstrip("\\"))) % 2


def paged(value: Any, number: int) -> JsonObject:
    """One page of a value's text, counted from 1. Past the end is the last page."""
    text = text_of(value)
    pages = math.ceil(len(text) / PAGE_CHARACTERS)
    number = min(number, pages)
    start, end = (_outside_escape(text, each * PAGE_CHARACTERS) for each in (number - 1, number))
    in_string = not _WHOLE_STRINGS.fullmatch(text, text.rfind("\n", 0, start) + 1, start)
    return {"text": text[start:end], "page": number, "pages": pages, "characters": len(text), "in_string": in_string}


def call(record: JsonObject) -> JsonObject:
    return {**record, "arguments": None if record["arguments"] is None else text_of(record["arguments"])}


def row(record: JsonObject) -> JsonObject:
    """For a list, where a glimpse of the arguments is enough."""
    return {**record, "arguments": None if record["arguments"] is None else for_a_list(record["arguments"])}


def detail(record: JsonObject) -> JsonObject:
    receipts = [
        {**{name: each[name] for name in ("seq", "kind", "at")}, "text": text_of(each)} for each in record["receipts"]
    ]
    return {**call(record), "rule": text_of(record["rule"]) if record["rule"] else None, "receipts": receipts}


def envelope(record: JsonObject) -> JsonObject:
    return {**record, "scope": [each if isinstance(each, str) else jsontext.dumps(each) for each in record["scope"]]}


def schedule(record: JsonObject) -> JsonObject:
    offered = {"active": ["pause", "remove"], "paused": ["resume", "remove"]}.get(record["state"], ["remove"])
    return {**record, "arguments": text_of(record["arguments"]), "actions": offered}


def _step(step: JsonObject) -> JsonObject:
    """Its arguments may hold a whole file."""
    text = text_of(step["arguments"])
    return {**step, "arguments": text[: _outside_escape(text, _MOST_OF_A_STEP)], "characters": len(text)}


def plan(report: JsonObject) -> JsonObject:
    """A compensation's plan or report. Of a long one, the calls that it acts on are shown before any other."""
    calls = report["calls"]
    chosen = sorted(range(len(calls)), key=lambda at: calls[at]["status"] not in ("to_undo", "under_way", "failed"))
    rows = (calls[at] for at in sorted(chosen[:MOST_PLANNED]))
    shown = [
        {**each, "undo": each["undo"] and _step(each["undo"]), "then": [*map(_step, each["then"])]} for each in rows
    ]
    counts = Counter(each["status"] for each in calls)
    return {**report, "calls": shown, "total": len(calls), "to_undo": counts["to_undo"], "counts": counts}
