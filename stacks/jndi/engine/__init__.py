"""Both ends of the naming protocol, for any of its versions."""
