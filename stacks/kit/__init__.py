"""The version-blind kit: a stack declares a table, and the kit runs it at both ends."""
