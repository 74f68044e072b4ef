"""The one way into a queue, and the dead letters and delayed messages that take it."""
