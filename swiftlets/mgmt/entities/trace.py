"""`/traces`."""

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.mgmt.model import Collection, Command, Property, fixed, metric
from parleymq.swiftlets.trace.recording import Recording
from parleymq.swiftlets.trace.swiftlet import TraceSwiftlet

TRACES = Collection[Recording](
    name="traces",
    summary="Recordings of chosen connections, open now or later, for `parleymq trace`.",
    private=True,
    items=lambda call: call.kernel.get(TraceSwiftlet).recordings,
    properties=(
        Property("state", str, "recording, stopped, full or failed."),
        fixed("connection", str, "A peer's address, in which * is any text. By default, all."),
        fixed("user", str, "Only this user's connections."),
        fixed("stack", str, "Only this family, or this family and version."),
        fixed("max_bytes", int, "It stops at this size. By default, 16 MiB.", listed=False),
        metric("connections", "Recorded so far."),
        metric("size", "Of its file, in bytes."),
        Property("file", str, "On the router's machine.", lambda each: str(each.file)),
    ),
    create=lambda call, name, **choices: call.kernel.get(TraceSwiftlet).begin(name, **choices),
    delete=lambda call, recording: call.kernel.get(TraceSwiftlet).delete(recording),
    commands=(Command("stop", "Stop, and keep the file.", lambda call, each: each.finish()),),
)


@hookimpl
def parleymq_entities() -> list[object]:
    return [TRACES]
