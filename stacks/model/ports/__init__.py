"""What a stack may ask of the router and of its socket, and what they ask of it."""
