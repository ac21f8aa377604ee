"""Signed receipts: their format, signing and offline verification."""
