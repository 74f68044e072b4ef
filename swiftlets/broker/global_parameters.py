"""Named values of the whole router, which tools keep here. One of them is the cluster's name."""

from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import pack_name
from parleymq.swiftlets.store.store import Store

CLUSTER_NAME: Final = "cluster_name"
CLUSTER_TAGS: Final = "cluster_tags"
_KIND: Final = "global parameter"


def check_parameter(name: str, value: Any) -> None:
    pack_name(name)
    if not name or value is None:
        raise PreconditionFailed("a global parameter needs a name and a value")
    if name == CLUSTER_NAME:
        if not isinstance(value, str):
            raise PreconditionFailed(f"{CLUSTER_NAME} must be text")
        pack_name(value)


class GlobalParameters:
    def __init__(self, store: Store, router: str) -> None:
        self._store = store
        self._router = router

    def all(self) -> dict[str, Any]:
        return self._store.all(_KIND)

    def get(self, name: str) -> Any:
        return self._store.get(_KIND, name)

    def cluster_name(self) -> str:
        """Return the name that tools and AMQP 0-9-1 clients are shown. Routing never uses it."""
        return str(self.get(CLUSTER_NAME) or self._router)

    def put(self, name: str, value: Any) -> None:
        check_parameter(name, value)
        self._store.put(_KIND, name, value)

    def delete(self, name: str) -> None:
        self._store.delete(_KIND, name)
