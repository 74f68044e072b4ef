"""The two ends of a STOMP connection, which run any version from its `Dialect`."""
