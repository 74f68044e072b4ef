"""What the Admin API returns, where that is more than an entity's properties."""

from typing import Any

import attrs


class UnsavedWarning(UserWarning):
    """A change is in effect, but waits for disk space or an HA standby. A crash may undo it."""


@attrs.frozen(kw_only=True)
class RouterInfo:
    name: str
    release: int | None = None
    version: int | None = None
    """The version of the management protocol that was negotiated with this router."""
    problem: str = ""
    """Why the router cannot be managed now."""


@attrs.frozen(kw_only=True)
class Cause:
    cause: str
    detail: str


@attrs.frozen(kw_only=True)
class StackUse:
    family: str
    version: int
    retired: bool
    in_use: int
    last_used: str | None
    """When the stack was last used, as in `2027-01-02T06:00:00Z`."""
    users: list[str]


@attrs.frozen(kw_only=True)
class Stranded:
    stack: str
    who: str
    outcome: str
    """Either `stranded` or `falls back`."""
    detail: str


@attrs.frozen(kw_only=True)
class Imported:
    applied: bool
    changes: dict[str, int]
    """How many items of each list were new or different."""
    unsupported: list[str]
    notes: list[str]


@attrs.frozen(kw_only=True)
class Progress:
    """How far a move, an import or a backup has come."""

    router: str
    stage: str
    """What is being done, such as `moving`."""
    done: int = 0
    total: int | None = None
    """This is None until the router has given a count. Routers of 0.1.0 give none."""
    unit: str = ""


@attrs.frozen(kw_only=True)
class Update:
    rows: list[dict[str, Any]]
    """All watched entities as they are now."""
    changed: list[str]
    removed: list[str]
