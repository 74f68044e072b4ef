"""A notice tells other routers of a subscription to a topic. This is its neutral model."""

from typing import Any, Final

import attrs

from .message import MAX_NAME_BYTES

EVERYTHING: Final = "#"


@attrs.frozen
class Notice:
    """A router's word to the others that it has a subscriber for a topic."""

    vhost: str
    root: str
    """The first word of the pattern."""
    durable: bool = attrs.field(kw_only=True)
    """Whether the subscription lasts while its router is unreachable."""
    pattern: str = attrs.field()
    selector: str = ""

    @pattern.default
    def _everything_under_the_root(self) -> str:
        return EVERYTHING if self.root == EVERYTHING else f"{self.root}.{EVERYTHING}"


def notice_for(vhost: str, pattern: str, durable: bool, selector: str = "") -> Notice:
    root = pattern.partition(".")[0]
    # The empty key has no first word, and the longest words leave no room for ".#".
    if not pattern or len(root.encode()) > MAX_NAME_BYTES - 2:
        root = EVERYTHING
    return Notice(vhost, root, pattern, selector, durable=durable)


def checked_notice(
    vhost: Any, durable: Any, *, root: Any = None, pattern: Any = None, selector: Any = ""
) -> Notice:
    """Build a notice from a peer's values. Raise ValueError or TypeError for wrong ones."""
    texts = (vhost, root if pattern is None else pattern, selector)
    if type(durable) is not bool or any(type(text) is not str for text in texts):
        raise TypeError("a notice is made of text and one flag")
    if pattern is None:
        if "." in root:
            raise ValueError("a root is one word")
        notice = Notice(vhost, root, durable=durable)
    else:
        notice = notice_for(vhost, pattern, durable, selector)
    if max(len(vhost.encode()), len(notice.pattern.encode())) > MAX_NAME_BYTES:
        raise ValueError(f"a notice's names are limited to {MAX_NAME_BYTES} bytes")
    return notice
