"""Repaying owed work: records of things that have already happened, which the journal failed to take.

While the journal is down, every debt is kept. A debt is given up only when it fails between two writes that succeed,
which shows that the fault is its own. This module says what to try; `queue` has it committed.
"""

import logging
import secrets
from collections.abc import Callable, Generator

from msgspec import Struct

from mcp_durable.journal.store import JournalError
from mcp_durable.journal.transaction import Tx

logger = logging.getLogger(__name__)

Work = Callable[[Tx], object]
Repayment = Generator[Work, Exception | None, None]
"""It yields work for a commit of its own, and is sent the error, if any. It raises if the journal is down."""

_ORDINARY_WRITE = 2**15


class Debt(Struct, frozen=True):
    work: Work
    otherwise: Work | None


def repay(debts: list[Debt]) -> Repayment:
    """Empties the list, in order."""
    together = list(debts)
    if not (yield from _own_fault(lambda tx: [debt.work(tx) for debt in together])):
        del debts[: len(together)]
    while debts:
        yield from _repay_one(debts[0])
        del debts[0]


def _repay_one(debt: Debt) -> Repayment:
    error = yield from _own_fault(debt.work)
    if error and debt.otherwise:
        logger.warning("A record cannot be written, so a smaller one takes its place: %s", error)
        error = yield from _own_fault(debt.otherwise)
    if error:
        logger.error("A record that was owed cannot be written, and is dropped", exc_info=error)


def _own_fault(work: Work) -> Generator[Work, Exception | None, Exception | None]:
    """Try the work. If it fails although the journal takes another write, return why."""
    error = yield work
    if error is None:
        return None
    if isinstance(error, JournalError) and error.code == "journal_locked":  # it was never tried
        raise error
    if outage := (yield _probe):
        raise outage
    return error


def _probe(tx: Tx) -> None:
    """It needs the room of an ordinary write. With less than that left, it is the journal that is down."""
    tx.set_fact("journal/probe", secrets.token_urlsafe(_ORDINARY_WRITE))
    tx.drop_fact("journal/probe")
