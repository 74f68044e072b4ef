"""Both ends of the client protocol, for any table of its family."""
