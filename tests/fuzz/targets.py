"""Every fuzz target, by name."""

from tests.fuzz import (
    client_targets,
    format_targets,
    framing_targets,
    link_targets,
    mqtt_stomp_targets,
    router_targets,
    store_targets,
    text_targets,
    trace_targets,
)
from tests.fuzz.target import Target

_MODULES = (
    router_targets,
    link_targets,
    mqtt_stomp_targets,
    client_targets,
    format_targets,
    framing_targets,
    trace_targets,
    store_targets,
    text_targets,
)
TARGETS = {
    name: target
    for module in _MODULES
    for name, target in vars(module).items()
    if isinstance(target, Target)
}
