"""The store: one append-only log of atomic commits, and a catalog of what is still live in it."""
