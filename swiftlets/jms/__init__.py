"""Serves the client protocol, and the commands that name a destination."""
