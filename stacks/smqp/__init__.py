"""SMQP, the client protocol. Each file is one complete version."""
