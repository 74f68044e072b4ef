"""Both ends of the link between the instances of an HA group, for any table of its family."""
