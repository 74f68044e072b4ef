"""A shovel's definition, which comes from the configuration file or the management tree."""

import re
import urllib.parse
from collections.abc import Mapping
from typing import Any, Final

import attrs

from parleymq.negotiation import Registry
from parleymq.stacks.kit.urls import Url, UrlError, host_and_port
from parleymq.stacks.model import stream_options
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import pack_name
from parleymq.stacks.model.ports.foreign import ForeignStack, foreign_clients
from parleymq.stacks.model.ports.remote import Terminus
from parleymq.swiftlets.broker.names import DEFAULT_EXCHANGE_NAME
from parleymq.swiftlets.kernel.reloader import Reloader
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.url_files import UrlFiles

from .urls import SCHEME, BrokerUrl, options_of, parse_url, split_urls

QUEUE_LENGTH: Final = "queue-length"
MAX_PREFETCH: Final = 65535

_LOCAL_ARGUMENTS: Final = ("x-priority", "x-cancel-on-ha-failover", *stream_options.ARGUMENTS)
_URL: Final = "amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, or several. Without one it is this router."
_VHOST: Final = "In this router: another virtual host than the shovel's."
_USER: Final = "In this router: the user whose rights it has. Without one it has every right."
_ARGUMENTS: Final = "The arguments of the queue, if the shovel makes it."
_PREDECLARED: Final = "A missing queue is waited for, and never made."
_PROTOCOL: Final = "A family from `parleymq stacks`. Without one it is AMQP 0-9-1."
_ADDRESS: Final = "Instead of a queue: an address in the other broker's own words."


@attrs.frozen(kw_only=True)
class Definition:
    name: str
    vhost: str = "/"
    """The virtual host that the shovel is listed in, and that its local ends are in."""
    source_url: str = setting("", _URL, secret=True)
    source_protocol: str = setting("", _PROTOCOL)
    source_queue: str = setting("", "The queue to take messages from.")
    source_address: str = setting("", _ADDRESS)
    source_exchange: str = setting("", "Instead of a queue: an exchange, while it is connected.")
    source_key: str = setting("", "The key that it binds to that exchange.")
    source_vhost: str = setting("", _VHOST)
    source_user: str = setting("", _USER)
    source_queue_arguments: Mapping[str, Any] = setting({}, _ARGUMENTS)
    source_predeclared: bool = setting(False, _PREDECLARED)
    declare_source: bool = setting(False, "A missing source queue is made, and not waited for.")
    consumer_arguments: Mapping[str, Any] = setting({}, "As in AMQP 0-9-1, such as x-priority.")
    consumer_name: str = setting("", "Its consumer tag or link name at the source.")
    destination_url: str = setting("", _URL, secret=True)
    destination_protocol: str = setting("", _PROTOCOL)
    destination_queue: str = setting("", "The queue to put them in. It is made if it is missing.")
    destination_address: str = setting("", _ADDRESS)
    destination_exchange: str = setting("", "Instead of a queue: the exchange to publish to.")
    destination_key: str = setting("", "The routing key there. Without one each keeps its own.")
    empty_key: bool = setting(False, "The routing key there is the empty one.")
    keep_exchange: bool = setting(False, "Instead of a queue: each message's first exchange.")
    destination_vhost: str = setting("", _VHOST)
    destination_user: str = setting("", _USER)
    destination_queue_arguments: Mapping[str, Any] = setting({}, _ARGUMENTS)
    destination_predeclared: bool = setting(False, _PREDECLARED)
    forward_headers: bool = setting(False, "Each message is marked with the shovel's name.")
    timestamp_header: bool = setting(False, "Each message is marked with the time.")
    publish_properties: Mapping[str, Any] = setting({}, "AMQP 0-9-1 properties to set.")
    amqp10_properties: Mapping[str, Any] = setting({}, "AMQP 1.0 properties to set.")
    application_properties: Mapping[str, Any] = setting({}, "Those of AMQP 1.0 to add.")
    message_annotations: Mapping[str, Any] = setting({}, "Those of AMQP 1.0 to add.")
    keep_routing: bool = setting(
        False, "In a queue of this router, messages keep their first exchange and routing key."
    )
    trust_user_id: bool = setting(False, "Keep the user id that another broker has checked.")
    lossless: bool = setting(
        False, "It waits wherever a queue of this router would drop a message, and makes no queue."
    )
    source_ttl_ms: int = setting(
        0, "If lossless: the source's time to live, or -1 for none. A shorter one here holds it up."
    )
    prefetch: int = setting(1000, "The most messages on their way.", least=1, most=MAX_PREFETCH)
    paused: bool = setting(False, "It is kept, but moves nothing.")
    delete_after: str = setting(
        "", "It deletes itself after this many messages, or queue-length for those ready at first."
    )
    delete_after_seconds: int = setting(0, "It deletes itself this long after its start.")
    retry_ms: int = setting(5000, "The longest wait to connect again. With 0, a failure ends it.")
    parameter: str = attrs.field(default="", eq=False)
    """The JSON that defined it in RabbitMQ's words, without passwords. Tools expect it back."""

    def may_declare(self, end: str) -> bool:
        """Return whether the queue at the source or at the destination is made if it is missing."""
        is_ours_to_make = end == "destination" or self.declare_source
        is_queue = bool(getattr(self, f"{end}_queue"))
        return is_queue and is_ours_to_make and not getattr(self, f"{end}_predeclared")

    def password_files(self) -> list[str]:
        return [
            value
            for url in self.urls()
            for name, value in options_of(url)
            if name == "password_file"
        ]

    def urls(self) -> list[str]:
        return [*split_urls(self.source_url), *split_urls(self.destination_url)]


@attrs.frozen
class Location:
    """The checked location of one end of a shovel. Without a URL it is in this router."""

    terminus: Terminus
    vhost: str = ""
    """For an end in this router, this is its virtual host if that is not the shovel's."""
    urls: tuple[BrokerUrl, ...] = ()
    stack: ForeignStack | None = None
    _files: dict[Url, UrlFiles] = attrs.field(factory=dict, init=False, eq=False)

    @property
    def url(self) -> Url | None:
        return self.urls[0].url if self.urls else None

    def files(self, reloader: Reloader, url: Url) -> UrlFiles:
        """A URL's files, which are watched from their first good reading on."""
        if url not in self._files:
            self._files[url] = UrlFiles(reloader, url, private=True)
        return self._files[url]

    def uri(self, own_vhost: str) -> str:
        """Return the end's first URL without its login and its options, as RabbitMQ shows it."""
        url = self.url
        vhost = urllib.parse.quote(url.vhost if url else self.vhost or own_vhost, safe="")
        host = "" if url is None else host_and_port(url.hosts[0])
        return f"{SCHEME}{'s' if url and url.tls else ''}://{host}/{vhost}"

    def __str__(self) -> str:
        """Describe the location without its password."""
        terminus, url = self.terminus, self.url
        exchange = f"exchange {terminus.exchange or DEFAULT_EXCHANGE_NAME}"
        node = terminus.queue or terminus.address
        node = node or ("each one's exchange" if terminus.keeps_exchange else exchange)
        if url is None:
            return f"{node} in vhost {self.vhost}" if self.vhost else node
        hosts = ",".join(host_and_port(host) for each in self.urls for host in each.url.hosts)
        vhost = "" if url.vhost == "/" else "/" + urllib.parse.quote(url.vhost, safe="")
        return f"{node} at {SCHEME}{'s' * url.tls}://{url.user}@{hosts}{vhost}"


def locations(definition: Definition, registry: Registry) -> tuple[Location, Location]:
    """Return a shovel's source and destination, or raise a ParleyError that says what is wrong."""
    d = definition
    _check(d)
    taken_from = Terminus(d.source_queue, d.source_exchange, d.source_key, d.source_address)
    taken_from.consumer_arguments = dict(d.consumer_arguments)
    taken_from.consumer_name = d.consumer_name
    sent_to = Terminus(
        d.destination_queue,
        "" if d.destination_exchange == DEFAULT_EXCHANGE_NAME else d.destination_exchange,
        "" if d.empty_key else d.destination_key or None,
        d.destination_address,
    )
    sent_to.keeps_exchange = d.keep_exchange
    source = _locate(d, "source", taken_from, registry)
    destination = _locate(d, "destination", sent_to, registry)
    if str(source) == str(destination) and not (d.source_exchange and sent_to.key is not None):
        raise PreconditionFailed("the source and the destination are the same queue")
    return source, destination


def _check(d: Definition) -> None:
    for name in (d.source_queue, d.source_exchange, d.source_key, d.consumer_name):
        pack_name(name)
    for name in (d.destination_queue, d.destination_exchange, d.destination_key):
        pack_name(name)
    if not d.name:
        raise PreconditionFailed("a shovel needs a name")
    if not 1 <= d.prefetch <= MAX_PREFETCH:
        raise PreconditionFailed(f"prefetch must be from 1 to {MAX_PREFETCH}")
    if not 0 <= d.retry_ms < 2**40:
        raise PreconditionFailed(f"retry_ms must be from 0 to {2**40 - 1}")
    _require_one(d, "source_queue", "source_address", "source_exchange")
    _require_one(
        d, "destination_queue", "destination_exchange", "destination_address", "keep_exchange"
    )
    if (d.destination_key or d.empty_key) and not (d.destination_exchange or d.keep_exchange):
        raise PreconditionFailed("destination_key needs destination_exchange")
    if d.destination_key and d.empty_key:
        raise PreconditionFailed("give destination_key or empty_key, not both")
    if d.source_key and not d.source_exchange:
        raise PreconditionFailed("source_key needs source_exchange")
    if not re.fullmatch(f"[0-9]{{0,18}}|{QUEUE_LENGTH}", d.delete_after):
        raise PreconditionFailed(f"delete_after must be a number or {QUEUE_LENGTH}")
    if d.delete_after_seconds < 0:
        raise PreconditionFailed("delete_after_seconds must be 0 or more")
    if d.delete_after == QUEUE_LENGTH and not d.source_queue:
        raise PreconditionFailed(f"delete_after={QUEUE_LENGTH} needs source_queue")
    for name in ("keep_routing", "lossless"):
        if getattr(d, name) and (d.destination_url or not d.destination_queue):
            raise PreconditionFailed(f"{name} needs a destination_queue in this router")
    for name in ("source_exchange", "consumer_name", "delete_after", "delete_after_seconds"):
        if d.lossless and getattr(d, name):
            raise PreconditionFailed(f"lossless does not go with {name}")
    if d.source_ttl_ms < -1 or (d.source_ttl_ms and not d.lossless):
        raise PreconditionFailed("source_ttl_ms needs lossless, and must be at least -1")
    if type(d.consumer_arguments.get("x-priority", 0)) is not int:
        raise PreconditionFailed("the consumer's x-priority must be a whole number")
    if not d.source_url:
        stream_options.from_arguments(d.consumer_arguments, f"shovel {d.name!r}")
    for name in () if d.source_url else d.consumer_arguments:
        if name.startswith("x-") and name not in _LOCAL_ARGUMENTS:
            raise PreconditionFailed(f"the consumer argument {name!r} needs source_url")


def _require_one(definition: Definition, *names: str) -> None:
    if sum(bool(getattr(definition, name)) for name in names) != 1:
        raise PreconditionFailed(f"give exactly one of {', '.join(names)}")


def _locate(definition: Definition, end: str, terminus: Terminus, registry: Registry) -> Location:
    url, family, vhost, user = (
        getattr(definition, f"{end}_{name}") for name in ("url", "protocol", "vhost", "user")
    )
    if not url:
        if family or terminus.address:
            raise PreconditionFailed(f"{end}_protocol and {end}_address need {end}_url")
        return Location(terminus, "" if vhost == definition.vhost else vhost)
    if vhost or user:
        raise PreconditionFailed(f"with {end}_url, give the vhost and the user in it")
    stacks = foreign_clients(registry)
    stack = stacks.get(family or next(iter(stacks), ""))
    if stack is None:
        raise PreconditionFailed(f"{end}_protocol must be one of {', '.join(stacks)}")
    try:
        return Location(terminus, "", tuple(map(parse_url, split_urls(url))), stack)
    except UrlError as error:
        raise PreconditionFailed(f"{end}_url: {error}") from error
