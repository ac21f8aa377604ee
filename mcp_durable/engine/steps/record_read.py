"""Recording a read that was sent ahead of its checkpoint. `admit.read_ahead` has decided that it may be."""

from mcp_durable.core.envelopes import spend
from mcp_durable.engine.steps.changes import cancel_call, follow_change
from mcp_durable.journal import NewCall, Tx


def record(tx: Tx, read: NewCall) -> None:
    """With its answer, if it has one by now. Its envelopes are counted, and obeyed, as they are now."""
    call = tx.record_new(read)
    chain = tx.envelopes.chain(call.envelope_path)
    for each in spend(chain, call.twin, call.cost):
        tx.envelopes.update(each)
    if not call.open:
        follow_change(tx, read.steps[-1].before, call)
    elif chain and chain[-1].epoch != call.checkpoint.epoch:  # that cancel could not see it
        cancel_call(tx, call, by="proxy", reason=f"envelope {chain[-1].id} was cancelled")
