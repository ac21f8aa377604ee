"""The file formats: bytes to plain data and back. Nothing here knows what a server or a client is."""
