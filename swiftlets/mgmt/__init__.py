"""The management tree, and the conversations in which tools work on it."""
