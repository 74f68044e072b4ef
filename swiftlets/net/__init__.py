"""The network: one port for every stack, with TLS, heartbeats, limits and back-pressure."""
