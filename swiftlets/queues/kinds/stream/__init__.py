"""The stream: a queue that keeps its messages, and whose consumers each have a place in it."""
