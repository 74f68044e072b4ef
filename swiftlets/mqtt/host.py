# parleymq: compiled
"""What MQTT has in one virtual host, apart from its sessions."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.mqtt.engine.topics import Filter
from parleymq.swiftlets.queues.hosts.host import VirtualHost

from .context import Context
from .fan_out import FanOutQueue
from .retained import RetainedMessages
from .shared import Share


class MqttHost:
    def __init__(self, context: Context, host: VirtualHost, retained_number: int) -> None:
        self.context: Final = context
        self.host: Final = host
        self.retained: Final = RetainedMessages(context, host.name, retained_number)
        self.shares: Final[dict[str, Share]] = {}
        self.fan_out: FanOutQueue | None = None

    def open_fan_out(self) -> FanOutQueue:
        if self.fan_out is None or self.fan_out.deleted:
            self.fan_out = FanOutQueue(self.context, self.host)
            self.host.queues[self.fan_out.name] = self.fan_out
        return self.fan_out

    def join_share(self, filter: Filter) -> None:
        share = self.shares.get(filter.text)
        if share is None:
            share = Share(self.context, self.host, filter)
            if share.name not in self.host.queues:
                self.host.check_queue_limit(share.name)
            self.shares[filter.text] = share
        share.queue()
        share.members += 1

    def leave_share(self, filter: Filter) -> None:
        share = self.shares[filter.text]
        share.members -= 1
        if not share.members:
            del self.shares[filter.text]
            share.end()
