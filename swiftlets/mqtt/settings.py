"""The section `[mqtt]` of the settings."""

import attrs

from parleymq.swiftlets.kernel.settings import setting


@attrs.frozen(kw_only=True)
class MqttSettings:
    vhost: str = setting("/", "The virtual host of a client whose user name names none.")
    vhost_in_user_name: bool = setting(True, "Whether the user name `VHOST:USER` names one.")
    max_session_expiry_seconds: int = setting(
        0, "The longest that a session outlasts its connection. 0 is no limit.", most=2**32 - 1
    )
    keep_alive_seconds: int = setting(
        60, "An MQTT 5 client that asks for a longer keep alive is told this. 0 is off.", most=65535
    )
    receive_maximum: int = setting(
        1024, "How many unacknowledged messages an MQTT 5 client may send.", least=1, most=65535
    )
    max_subscriptions: int = setting(10_000, "The most subscriptions of one session.", least=1)
    qos0_backlog_bytes: int = setting(
        8 * 2**20, "How far a subscriber may be behind before its QoS 0 messages are dropped."
    )
