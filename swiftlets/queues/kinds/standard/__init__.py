"""The standard queue and its parts."""
