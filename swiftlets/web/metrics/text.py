"""Prometheus's text format."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

Samples = Iterable[tuple[str, float]]
"""Each sample's labels, as `labels` writes them, and its value."""


class Family(NamedTuple):
    name: str
    summary: str
    samples: Samples
    type: str = ""
    """Without one, a name that ends in `_total` is a counter, and any other is a gauge."""


def single(name: str, summary: str, value: float | None, type: str = "") -> Family:
    """Return a family without labels. With None it has no sample."""
    return Family(name, summary, [] if value is None else [("", value)], type)


def labels(**values: object) -> str:
    pairs = ",".join(f'{name}="{_escaped(value)}"' for name, value in values.items())
    return f"{{{pairs}}}" if pairs else ""


def lines(prefix: str, families: Iterable[Family]) -> Iterator[str]:
    for family in families:
        name = prefix + family.name
        kind = family.type or ("counter" if name.endswith("_total") else "gauge")
        yield f"# HELP {name} {family.summary}\n# TYPE {name} {kind}\n"
        yield from (f"{name}{at} {value}\n" for at, value in family.samples)


def _escaped(value: object) -> str:
    return str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
