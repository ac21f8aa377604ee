"""The test kit. Start with `proxy.py`; the upstream is in `bank.py` and the clients in `client.py`."""
