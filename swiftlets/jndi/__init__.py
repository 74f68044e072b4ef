"""Names for connection factories and destinations, looked up over a client connection."""
