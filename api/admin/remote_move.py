"""Says, before a move to another router begins, why the queue there could not keep the messages."""

from parleymq.stacks.mgmt.engine.changes import Row


def obstacle(source: Row, target: Row, count: int | None) -> str:
    """The rows are those of the two queues. Return "" if nothing is in the way."""
    wanted = source["ready"] if count is None else min(count, source["ready"])
    if not wanted:
        return ""
    if source.get("durable", True) and not target["durable"]:
        return "is not durable"
    if target["max_length"] is not None:
        held = target["ready"] + target["unacknowledged"] + target["delayed"]
        if (room := max(0, target["max_length"] - held)) < wanted:
            return f"has room for {room} messages, and up to {wanted} would come"
    if target["max_bytes"] is not None:
        size = source.get("ready_bytes", 0) * wanted // source["ready"]
        if (room := max(0, target["max_bytes"] - target["ready_bytes"])) < size:
            return f"has room for {room} bytes, and about {size} would come"
    if target["message_ttl_ms"] is not None and not target["consumers"]:
        return f"keeps a message for {target['message_ttl_ms']} ms, and has no consumer"
    return ""
