"""How long a returned message waits before it is delivered again."""

from collections.abc import Mapping
from typing import Any, Final

import attrs

RETRY_TYPES: Final = ("disabled", "all", "failed", "returned")


@attrs.frozen(kw_only=True)
class Backoff:
    """The wait grows by `min_ms` with each failure, as in RabbitMQ 4.3."""

    type: str = "disabled"
    min_ms: int = 0
    max_ms: int = 0
    immediate_retries: int = 0
    """This many failures are retried at once, and do not lengthen the later waits."""
    after_breaks: bool = True
    """Whether a message waits when its only fault is that its consumer's connection broke."""

    def delay_ms(self, failures: int, has_failed: bool, was_returned: bool) -> int:
        """A negative acknowledgement is both a failure and a return."""
        if self.type not in ("all", has_failed and "failed", was_returned and "returned"):
            return 0
        steps = max(1, failures) - self.immediate_retries
        return min(self.min_ms * steps, self.max_ms)

    def under(self, values: Mapping[str, Any]) -> "Backoff":
        """Return this default as a queue's arguments and policy leave it."""
        kind = values.get("delayed-retry-type", self.type)
        if "delayed-retry-min" not in values:
            return attrs.evolve(
                self, type=kind, max_ms=values.get("delayed-retry-max", self.max_ms)
            )
        min_ms = values["delayed-retry-min"]
        return Backoff(type=kind, min_ms=min_ms, max_ms=values.get("delayed-retry-max", min_ms))
