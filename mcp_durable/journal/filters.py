"""Which calls are wanted. A filter is tested in three parts: on a call's columns, on its record, and on its text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from mcp_durable.core.calls import Call, Subtrees
from mcp_durable.core.states import State
from mcp_durable.journal.codec import marks, storable

IN_SUBTREE = "substr(envelope_path, 1, ?) = ?"
UNCERTAIN = """seq IN (
    SELECT seq FROM calls WHERE state = 'unknown'
    UNION ALL SELECT seq FROM calls WHERE state = 'cancelled' AND closed_at IS NULL AND effect = 'unknown'
)"""
"""`Call.uncertain`, as SQL. Each half has an index."""
_FEW = {State.HELD, State.RUNNING, State.UNKNOWN}


@dataclass(frozen=True)
class CallFilter:
    states: Sequence[str] = ()
    """`unknown` takes in every uncertain write, a cancelled one too."""
    effects: Sequence[str] = ()
    pause_reason: str | None = None
    within: Subtrees | None = None
    run: str | None = None
    """A name."""
    before: str | None = None
    """Only calls older than this one, for paging."""

    since: float | None = None
    """Only calls that were made, sent or ended at this moment or later."""
    until: float | None = None
    """Only calls that were made by this moment."""
    errors: bool = False
    """Only calls that `went_wrong`."""
    undos: bool = False
    """Only calls that undo another."""
    workspaces: Sequence[str] = ()
    """Only calls from within one of these folders. Each is a whole path, or a folder's name."""
    is_seen: Callable[[Call], bool] | None = None
    """By whoever asks, if that is no operator."""
    for_approver: bool = False
    """They see only calls that `met_approval`, and no server's answer."""

    search: str | None = None
    """Text, as `core.search` has it."""
    key_digest: str | None = None
    """With `search`: that text as a key is kept where it is not kept in clear."""

    @property
    def subtrees(self) -> tuple[str, ...]:
        """Empty where it takes in every envelope."""
        paths = (self.within,) if isinstance(self.within, str) else self.within or ()
        return () if "/" in paths else paths


def is_by_state_alone(wanted: CallFilter) -> bool:
    """The table's own index has these calls in order."""
    rest = replace(wanted, states=(), before=None, within=wanted.subtrees or None)
    return len(wanted.states) < 2 and rest == CallFilter()


def is_among_few(wanted: CallFilter) -> bool:
    """Each of them can be tested in turn, however large the journal. A worker's own questions are of this kind."""
    return bool(wanted.pause_reason or (wanted.states and _FEW.issuperset(wanted.states))) and not wanted.search


def clause_for(wanted: CallFilter) -> tuple[str, list[Any]]:
    """The test on a call's columns."""
    tests: list[str] = ["1 = 1"]
    values: list[Any] = []

    def add(test: str, *given: Any) -> None:
        tests.append(test)
        values.extend(given)

    if set(wanted.states) == {State.UNKNOWN}:
        add(UNCERTAIN)
    elif State.UNKNOWN in wanted.states:
        add(f"(state IN ({marks(wanted.states)}) OR {UNCERTAIN})", *map(str, wanted.states))
    elif wanted.states:
        add(f"state IN ({marks(wanted.states)})", *map(str, wanted.states))
    if wanted.effects:
        add(f"effect IN ({marks(wanted.effects)})", *map(str, wanted.effects))
    if wanted.pause_reason:
        add("state = 'held' AND pause_reason = ?", str(wanted.pause_reason))
    if paths := wanted.subtrees:
        add(f"({' OR '.join([IN_SUBTREE] * len(paths))})", *(each for path in paths for each in (len(path), path)))
    if wanted.run is not None:
        add("run = ?", storable(wanted.run))
    return " AND ".join(tests), values


def names_of_folder(path: str) -> set[str]:
    """All by which `workspaces` finds a call that was made there."""
    folder = PurePath(path)
    return {str(folder), *map(str, folder.parents), *folder.parts}


def fits_record(wanted: CallFilter, call: Call) -> bool:
    """The test on a call's record."""
    return not (
        (wanted.since is not None and call.last_acted_at < wanted.since)
        or (wanted.until is not None and call.created_at > wanted.until)
        or (wanted.errors and not call.went_wrong)
        or (wanted.undos and not call.compensates)
        or (wanted.workspaces and names_of_folder(call.checkpoint.cwd).isdisjoint(wanted.workspaces))
        or (wanted.is_seen and not wanted.is_seen(call))
    )
