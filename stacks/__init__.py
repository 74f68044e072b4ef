"""Protocol stacks: bytes to events and back. Nothing here has a socket, a clock or a disk."""
