"""Names of a message's fields, for the tools that show or copy them one by one."""

from typing import Final

TEXT_FIELDS: Final = (
    *("message_id", "correlation_id", "reply_to", "type"),
    *("content_type", "content_encoding", "app_id"),
)
"""The text fields that a sender may set freely. `View` and the client's messages have them."""
