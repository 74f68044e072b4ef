"""Keeps a router from changing its name by accident, as when `--name` is left out."""

import logging
from typing import Final

from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.store.store import Store

log = logging.getLogger("parleymq.routing")

_KIND: Final = "routing"
_KEY: Final = "name"


def take_name(store: Store, name: str, former_name: str) -> None:
    saved = store.get(_KIND, _KEY)
    if saved == name:
        return
    if saved is not None:
        if former_name != saved:
            raise StartError(
                f"{store.disk.folder} belongs to the router {saved!r}, by which clients and other"
                f" routers address it: start with --name {saved},"
                f" or rename it with --former-name {saved}"
            )
        log.warning("the router %r is now named %r", saved, name)
    store.put(_KIND, _KEY, name)
