"""The errors that a client makes itself, when a connection ends at a bad moment."""

from parleymq.stacks.model.errors import ConnectionLost, ParleyError


class OutcomeUnknown(ConnectionLost):
    """The router may or may not have stored the messages, or made the commit."""

    code = "outcome-unknown"


class RolledBack(ParleyError):
    """Nothing of the transaction took effect, and what it had received is delivered again."""

    code = "rolled-back"
