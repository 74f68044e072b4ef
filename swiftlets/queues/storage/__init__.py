"""How a queue keeps its messages, in memory and in the store."""
