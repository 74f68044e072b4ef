"""The engine that runs every version of the routing families, without sockets, clock or disk."""
