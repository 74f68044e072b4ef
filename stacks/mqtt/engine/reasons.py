"""MQTT's reason codes (section 2.4), and the error that carries one."""

from typing import Final

from parleymq.stacks.model import errors

SUCCESS: Final = 0x00
NO_MATCHING_SUBSCRIBERS: Final = 0x10
NO_SUBSCRIPTION_EXISTED: Final = 0x11
CONTINUE_AUTHENTICATION: Final = 0x18
REAUTHENTICATE: Final = 0x19
UNSPECIFIED_ERROR: Final = 0x80
"""This code, and every higher one, tells of a failure."""
MALFORMED_PACKET: Final = 0x81
PROTOCOL_ERROR: Final = 0x82
IMPLEMENTATION_SPECIFIC_ERROR: Final = 0x83
CLIENT_IDENTIFIER_NOT_VALID: Final = 0x85
BAD_USER_NAME_OR_PASSWORD: Final = 0x86
NOT_AUTHORIZED: Final = 0x87
SERVER_UNAVAILABLE: Final = 0x88
BAD_AUTHENTICATION_METHOD: Final = 0x8C
KEEP_ALIVE_TIMEOUT: Final = 0x8D
SESSION_TAKEN_OVER: Final = 0x8E
TOPIC_NAME_INVALID: Final = 0x90
PACKET_IDENTIFIER_NOT_FOUND: Final = 0x92
RECEIVE_MAXIMUM_EXCEEDED: Final = 0x93
TOPIC_ALIAS_INVALID: Final = 0x94
PACKET_TOO_LARGE: Final = 0x95
QUOTA_EXCEEDED: Final = 0x97
ADMINISTRATIVE_ACTION: Final = 0x98

_OF_ERRORS: Final = {
    errors.ProtocolError: PROTOCOL_ERROR,
    errors.AccessRefused: NOT_AUTHORIZED,
    errors.LimitExceeded: QUOTA_EXCEEDED,
    errors.QueueFull: QUOTA_EXCEEDED,
    errors.ConnectionForced: ADMINISTRATIVE_ACTION,
    errors.InternalError: UNSPECIFIED_ERROR,
}


class MqttError(errors.ParleyError):
    def __init__(self, reason: int, problem: str) -> None:
        super().__init__(problem)
        self.reason = reason


def malformed(problem: str) -> MqttError:
    return MqttError(MALFORMED_PACKET, f"a malformed packet: {problem}")


def reason_of(error: errors.ParleyError) -> int:
    if isinstance(error, MqttError):
        return error.reason
    found = (reason for kind, reason in _OF_ERRORS.items() if isinstance(error, kind))
    return next(found, IMPLEMENTATION_SPECIFIC_ERROR)
