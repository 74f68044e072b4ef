"""Serves the native client stacks, and lets their clients reconnect."""
