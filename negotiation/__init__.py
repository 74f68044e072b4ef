"""Version any protocol: one frozen hello, a registry of stacks, pins, containers and converters.

Nothing here knows about messaging, so it serves other people's protocols too.
"""

from .container import Container
from .converter import Converter
from .errors import (
    ConversionError,
    HelloError,
    NegotiationError,
    PinError,
    PluginError,
    VersionRefused,
)
from .hello import MAGIC, Answer, Hello, answer, choose, offer
from .hooks import API_VERSION, hookimpl, hookspec
from .pins import Pin, Pins
from .registry import Registry
from .stack import Agreement, Match, Stack

__all__ = [
    "API_VERSION",
    "MAGIC",
    "Agreement",
    "Answer",
    "Container",
    "ConversionError",
    "Converter",
    "Hello",
    "HelloError",
    "Match",
    "NegotiationError",
    "Pin",
    "PinError",
    "Pins",
    "PluginError",
    "Registry",
    "Stack",
    "VersionRefused",
    "answer",
    "choose",
    "hookimpl",
    "hookspec",
    "offer",
]
