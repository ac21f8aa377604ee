"""What we know of each client."""
