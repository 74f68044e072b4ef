"""The kinds of queue. Each implements `Queue`."""
