"""The format of native messages."""
