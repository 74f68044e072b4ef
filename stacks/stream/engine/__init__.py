"""The router's end of a connection, and the describer of its frames."""
