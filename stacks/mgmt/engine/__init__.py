"""Both ends of the management protocol, for every version of it."""
