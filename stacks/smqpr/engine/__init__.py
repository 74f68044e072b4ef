"""What runs every version of the routing families. No sockets, clock or disk."""
