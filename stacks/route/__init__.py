"""The versions of a route, each with its converter."""
