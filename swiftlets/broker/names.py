"""The names of queues and exchanges that the router keeps for itself."""

from typing import Final

RESERVED_PREFIX: Final = "amq."
DEFAULT_EXCHANGE_NAME: Final = "amq.default"
"""Permissions and tools use this name for the exchange whose real name is empty."""
REMOTE_EXCHANGE: Final = "amq.remote"
SUBSCRIPTION_PREFIX: Final = "amq.subscription."
