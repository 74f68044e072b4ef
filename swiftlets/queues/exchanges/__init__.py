"""Exchanges, their types, and the routes through them."""
