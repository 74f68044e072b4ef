"""Every fuzz target, by name. Each takes bytes, and raises if it has found a fault."""

from tests.fuzz.other_targets import selectors, smqpha, store
from tests.fuzz.router_targets import amqp_091, amqp_10, hello, messages, mgmt, smqp, smqpr

TARGETS = {
    target.__name__: target
    for target in (hello, smqp, amqp_091, amqp_10, messages, mgmt, smqpr, smqpha, selectors, store)
}
