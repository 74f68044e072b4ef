"""Keeps streams in the log: their blocks, where those are, and how they are read back."""
