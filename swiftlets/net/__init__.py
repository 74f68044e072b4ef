"""The network layer has the ports, TLS, heartbeats, limits and back-pressure of every stack."""
