"""The demo: a short play with real processes, in which every figure comes from the bank's ledger or the journal."""
