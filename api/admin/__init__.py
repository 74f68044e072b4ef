"""Manages a network of routers from Python.

with Admin("smqp://admin:secret@127.0.0.1:5672") as admin:
    admin.create("/queues/orders", max_length=1000)
    for router in admin.routers():
        print(router.name, admin.router(router.name).list("/queues"))
"""

from .files import read_definitions
from .network import Admin
from .results import (
    Cause,
    Imported,
    Progress,
    RouterInfo,
    StackUse,
    Stranded,
    UnsavedWarning,
    Update,
)
from .router import ManagedRouter

__all__ = [
    "Admin",
    "Cause",
    "Imported",
    "ManagedRouter",
    "Progress",
    "RouterInfo",
    "StackUse",
    "Stranded",
    "UnsavedWarning",
    "Update",
    "read_definitions",
]
