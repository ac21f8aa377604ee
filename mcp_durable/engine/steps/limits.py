"""Counting calls against their rule's `rate_limit` and `max_concurrent`.

It is a part of the transaction that records the sending, so the counts are exact across processes and replicas.
"""

from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.limits import Excess, Limit
from mcp_durable.core.rules import Rule
from mcp_durable.journal import Tx, tree_of


def _counter(tx: Tx, limit: Limit, chain: Chain) -> str:
    """Its name is a path, so that it is locked like a tree: the caller's own, or for a shared limit one of its own."""
    counter = limit.counter(envelopes.holder(chain).path)
    tx.lock(tree_of(counter))
    return counter


def excess(tx: Tx, call: Call, chain: Chain, rule: Rule) -> Excess | None:
    """A call that is sent again, as with its client's replies, is no new request."""
    if (rate := rule.rate_limit) and not call.attempts:
        window = tx.now - rate.per, tx.now + rate.per  # what lies further ahead is from before a clock was set back
        if (oldest := tx.limits.nth_latest(_counter(tx, rate, chain), rate.requests, window, call.id)) is not None:
            return rate.excess(oldest)
    if cap := rule.max_concurrent:
        return cap.excess(tx.limits.under_way(_counter(tx, cap, chain)), tx.now)
    return None


def count(tx: Tx, call: Call, chain: Chain, rule: Rule) -> None:
    """For a call that this transaction sends, having found no `excess`."""
    if (rate := rule.rate_limit) and not call.attempts:
        tx.limits.count_for(_counter(tx, rate, chain), call.id, tx.now, rate.per)
    if cap := rule.max_concurrent:
        tx.limits.count_while_under_way(_counter(tx, cap, chain), call.id, tx.now)
