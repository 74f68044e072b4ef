"""`/global_parameters`, and their list in a definitions file."""

import operator
from collections.abc import Iterator
from typing import Any, Final

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.broker.global_parameters import GlobalParameters, check_parameter
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Item, Plan, Section
from parleymq.swiftlets.mgmt.model import Collection, settable

_ABOUT_THE_EXPORTER: Final = ("internal_cluster_id", "imported_definition_hash_value")
"""RabbitMQ writes these for its own use."""


def parameters_of(call: Call) -> GlobalParameters:
    return call.kernel.get(BrokerSwiftlet).global_parameters


GLOBAL_PARAMETERS = Collection[tuple[str, Any]](
    name="global_parameters",
    summary="Values that tools keep in the router. cluster_name is the name that they show.",
    private=True,
    items=lambda call: {pair[0]: pair for pair in parameters_of(call).all().items()},
    properties=(settable("value", object, "Any value.", operator.itemgetter(1), required=True),),
    create=lambda call, name, value: parameters_of(call).put(name, value),
    update=lambda call, pair, value: parameters_of(call).put(pair[0], value),
    delete=lambda call, pair: parameters_of(call).delete(pair[0]),
)


def _export(call: Call) -> Iterator[dict[str, Any]]:
    for name, value in sorted(parameters_of(call).all().items()):
        yield {"name": name, "value": value}


def _plan(plan: Plan, item: Item) -> None:
    name, value = item.take("name", str), item.fields.get("value")
    parameters = parameters_of(plan.call)
    check_parameter(name, value)
    if name not in _ABOUT_THE_EXPORTER and parameters.get(name) != value:
        plan.steps.append(lambda: parameters.put(name, value))


@hookimpl
def parleymq_entities() -> list[object]:
    return [GLOBAL_PARAMETERS, Section("global_parameters", 35, _export, _plan)]
