"""The parameters of a load run, and its results."""

import attrs


@attrs.frozen(kw_only=True)
class LoadPlan:
    name: str
    pairs: int
    size: int
    seconds: float
    window: int
    prefetch: int
    rate: int
    persistent: bool

    def queue(self, pair: int) -> str:
        return f"parleymq-perf.{self.name}.{pair}"


@attrs.frozen(kw_only=True)
class Report:
    stack: str
    messages: int
    seconds: float
    messages_per_second: int
    bytes_per_second: int
    latency_us: dict[str, int]
