"""Figures in RabbitMQ's layout. One that is not measured here is zero, as the docs say."""

import time
from collections.abc import Sequence
from typing import Any, Final

_DETAILS: Final = "_details"
_STATS: Final = ("publish", "deliver_get", "ack", "redeliver")


def figure(name: str, value: float, rate: float = 0.0) -> dict[str, Any]:
    return {name: value, name + _DETAILS: {"rate": round(float(rate), 1)}}


def zeros(*names: str) -> dict[str, Any]:
    return {key: value for name in names for key, value in figure(name, 0).items()}


OF_A_PROCESS: Final = zeros("reductions") | {
    "garbage_collection": dict.fromkeys(
        ("fullsweep_after", "max_heap_size", "min_bin_vheap_size", "min_heap_size", "minor_gcs"), 0
    )
}
"""RabbitMQ shows these for each Erlang process."""
_NOT_COUNTED_APART: Final = zeros("deliver_no_ack", "get", "get_no_ack", "get_empty")


def depths(counts: Sequence[int], rates: Sequence[float]) -> dict[str, Any]:
    return {
        "messages": counts[0] + counts[1],
        "messages_details": {"rate": round(rates[0] + rates[1], 1)},
        "messages_ready": counts[0],
        "messages_ready_details": {"rate": round(rates[0], 1)},
        "messages_unacknowledged": counts[1],
        "messages_unacknowledged_details": {"rate": round(rates[1], 1)},
    }


def message_stats(counts: Sequence[int], rates: Sequence[float]) -> dict[str, Any]:
    stats = _NOT_COUNTED_APART | figure("deliver", counts[3], rates[3])
    for name, count, rate in zip(_STATS, counts[2:], rates[2:], strict=True):
        stats |= figure(name, count, rate)
    return stats


def with_samples(row: dict[str, Any]) -> dict[str, Any]:
    """No history is kept, so each figure's only sample is its present value."""
    sampled = dict(row)
    for key, details in row.items():
        if key in ("message_stats", "queue_totals", "churn_rates"):
            sampled[key] = with_samples(details)
        elif key.endswith(_DETAILS) and (value := row.get(key.removesuffix(_DETAILS))) is not None:
            samples = [{"sample": value, "timestamp": time.time_ns() // 1_000_000}]
            averages = {"avg": float(value), "avg_rate": details["rate"]}
            sampled[key] = details | averages | {"samples": samples}
    return sampled
