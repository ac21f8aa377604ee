"""Spans, metrics, receipts and webhooks. All are derived from the journal's events, off the path of any call."""
