"""The store: one append-only log of atomic commits, and an index of what is alive in it."""
