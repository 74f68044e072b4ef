"""A key-value service whose protocol has two versions."""

from .client import Client
from .model import Entry
from .server import Server

__all__ = ["Client", "Entry", "Server"]
