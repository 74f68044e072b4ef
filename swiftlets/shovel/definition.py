"""A shovel's definition, which comes from the configuration file or the management tree."""

import urllib.parse
from typing import Final

import attrs

from parleymq.negotiation import Registry
from parleymq.stacks.kit.urls import Url, UrlError, host_and_port
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import pack_name
from parleymq.stacks.model.ports.foreign import ForeignStack, foreign_clients
from parleymq.stacks.model.ports.remote import Terminus
from parleymq.swiftlets.kernel.reloader import Reloader
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.url_files import UrlFiles

SCHEME: Final = "amqp"
MAX_PREFETCH: Final = 65535

_URL: Final = "amqp[s]://USER:PASSWORD@HOST:PORT/VHOST. Without one it is this router."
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
    destination_url: str = setting("", _URL, secret=True)
    destination_protocol: str = setting("", _PROTOCOL)
    destination_queue: str = setting("", "The queue to put them in. It is made if it is missing.")
    destination_address: str = setting("", _ADDRESS)
    destination_exchange: str = setting("", "Instead of a queue: the exchange to publish to.")
    destination_key: str = setting("", "The routing key there. Without one each keeps its own.")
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

    def password_files(self) -> list[str]:
        queries = (url.partition("?")[2].strip() for url in (self.source_url, self.destination_url))
        options = (pair for query in queries for pair in urllib.parse.parse_qsl(query))
        return [value for name, value in options if name == "password_file"]


@attrs.frozen
class Location:
    """The checked location of one end of a shovel. Without a URL it is in this router."""

    terminus: Terminus
    url: Url | None = None
    stack: ForeignStack | None = None
    _files: list[UrlFiles] = attrs.field(factory=list, init=False, eq=False)

    def files(self, reloader: Reloader) -> UrlFiles:
        """The URL's files, which are watched from their first good reading on."""
        assert self.url is not None
        if not self._files:
            self._files.append(UrlFiles(reloader, self.url, private=True))
        return self._files[0]

    def __str__(self) -> str:
        """Describe the location without its password."""
        terminus, url = self.terminus, self.url
        node = terminus.queue or terminus.address or f"exchange {terminus.exchange}"
        if url is None:
            return node
        hosts = ",".join(map(host_and_port, url.hosts))
        vhost = "" if url.vhost == "/" else "/" + urllib.parse.quote(url.vhost, safe="")
        return f"{node} at {SCHEME}{'s' * url.tls}://{url.user}@{hosts}{vhost}"


def locations(definition: Definition, registry: Registry) -> tuple[Location, Location]:
    """Return a shovel's source and destination, or raise a ParleyError that says what is wrong."""
    d = definition
    for name in (d.source_queue, d.destination_queue, d.destination_exchange, d.destination_key):
        pack_name(name)
    if not d.name:
        raise PreconditionFailed("a shovel needs a name")
    if not 1 <= d.prefetch <= MAX_PREFETCH:
        raise PreconditionFailed(f"prefetch must be from 1 to {MAX_PREFETCH}")
    _require_one(d, "source_queue", "source_address")
    _require_one(d, "destination_queue", "destination_exchange", "destination_address")
    if d.destination_key and not d.destination_exchange:
        raise PreconditionFailed("destination_key needs destination_exchange")
    for name in ("keep_routing", "lossless"):
        if getattr(d, name) and (d.destination_url or not d.destination_queue):
            raise PreconditionFailed(f"{name} needs a destination_queue in this router")
    if d.source_ttl_ms < -1 or (d.source_ttl_ms and not d.lossless):
        raise PreconditionFailed("source_ttl_ms needs lossless, and must be at least -1")
    taken_from = Terminus(d.source_queue, address=d.source_address)
    sent_to = Terminus(
        d.destination_queue,
        d.destination_exchange,
        d.destination_key or None,
        d.destination_address,
    )
    source = _locate("source", taken_from, d.source_url, d.source_protocol, registry)
    destination = _locate(
        "destination", sent_to, d.destination_url, d.destination_protocol, registry
    )
    if str(source) == str(destination):
        raise PreconditionFailed("the source and the destination are the same queue")
    return source, destination


def _require_one(definition: Definition, *names: str) -> None:
    if sum(bool(getattr(definition, name)) for name in names) != 1:
        raise PreconditionFailed(f"give exactly one of {', '.join(names)}")


def _locate(end: str, terminus: Terminus, url: str, family: str, registry: Registry) -> Location:
    if not url:
        if family or terminus.address:
            raise PreconditionFailed(f"{end}_protocol and {end}_address need {end}_url")
        return Location(terminus)
    stacks = foreign_clients(registry)
    stack = stacks.get(family or next(iter(stacks), ""))
    if stack is None:
        raise PreconditionFailed(f"{end}_protocol must be one of {', '.join(stacks)}")
    try:
        return Location(terminus, Url.parse(url, SCHEME, read=False), stack)
    except UrlError as error:
        raise PreconditionFailed(f"{end}_url: {error}") from error
