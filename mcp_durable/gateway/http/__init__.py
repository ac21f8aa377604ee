"""The HTTP transports: who may connect, and how messages travel. What a message means is left to the gateway."""
