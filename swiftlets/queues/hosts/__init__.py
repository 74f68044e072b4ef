"""Virtual hosts, and their definitions in the store."""
