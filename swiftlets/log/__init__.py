"""The format of the router's log output: text or JSON."""
