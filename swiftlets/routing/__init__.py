"""Joins routers into a network: links, backlogs, and other routers' subscriptions."""
