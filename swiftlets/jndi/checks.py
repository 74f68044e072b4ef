"""Validates a binding before it is saved."""

from parleymq.stacks.jndi.engine.bindings import ALIAS, DESTINATION, FACTORY, KINDS, Binding
from parleymq.stacks.jndi.engine.options import check_options
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import pack_name


def check_binding(binding: Binding) -> None:
    check_name(binding.name)
    if binding.kind not in KINDS:
        raise PreconditionFailed(f"a binding's kind is one of {', '.join(KINDS)}")
    if binding.target if binding.kind == FACTORY else binding.options:
        raise PreconditionFailed("a factory has options, and other bindings have a target")
    if binding.kind == ALIAS:
        check_name(binding.target)
    elif binding.kind == DESTINATION:
        pack_name(binding.target)
        Destination.parse(binding.target)
    else:
        check_options(binding.options)


def check_name(name: str) -> None:
    pack_name(name)
    if not name:
        raise PreconditionFailed("a name cannot be empty")
