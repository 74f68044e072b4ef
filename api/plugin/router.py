"""The plugin API for what runs inside a router: Swiftlets, entities, users and exchange types."""

from parleymq.swiftlets.auth.directory import Directory
from parleymq.swiftlets.auth.users import EVERYTHING, Permission, User, Verifier
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Section
from parleymq.swiftlets.mgmt.model import (
    Check,
    Collection,
    Command,
    Diagnosis,
    Live,
    Problem,
    StackUsers,
    Use,
    fixed,
    metric,
    settable,
)
from parleymq.swiftlets.queues.exchanges.exchange import Binding, Exchange
from parleymq.swiftlets.queues.exchanges.plugin_types import ExchangeType

figure = metric
"""The first release called `metric` by this name, and its plugins still import it."""

__all__ = [
    "EVERYTHING",
    "Binding",
    "BrokerSwiftlet",
    "Call",
    "Check",
    "Collection",
    "Command",
    "Diagnosis",
    "Directory",
    "Exchange",
    "ExchangeType",
    "Kernel",
    "Live",
    "Permission",
    "Problem",
    "Section",
    "StackUsers",
    "StartError",
    "Swiftlet",
    "Use",
    "User",
    "Verifier",
    "figure",
    "fixed",
    "metric",
    "settable",
    "setting",
]
