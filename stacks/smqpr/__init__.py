"""The protocol between routers: one complete table for each version."""
