"""Stored messages that are in no queue have an owner, so that `store repair` keeps them theirs."""

from typing import Final

MESSAGE_OWNER: Final = "message-owner"
"""The kind of an owner's value. Its key is the number that a queue would have.

It has a `name` and a `vhost`.
"""
KEYS_OWNER: Final = "the keys of duplicate detection"
