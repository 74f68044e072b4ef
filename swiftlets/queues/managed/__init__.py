"""Queues, exchanges and virtual hosts as an administrator sees them."""
